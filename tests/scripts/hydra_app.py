"""A script that is itself a Hydra app, and changes directory."""

import os

import hydra
import probe


@hydra.main(version_base=None)
def main(config):
    print(config, os.path.basename(os.getcwd()))
    return probe.train()


if __name__ == "__main__":
    probe.describe()
    main()
