"""torchrun itself, run as `agent.py FAILURES_FILE TORCHRUN_ARG ...`.

torchrun exits with 1 whatever happened to a rank, so this writes down the ranks' true return codes.
"""

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # this folder, whose modules must not shadow torch's imports


def main() -> int:
    import json

    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    failures_file = sys.argv.pop(1)
    try:
        run.main()
    except ChildFailedError as error:
        with open(failures_file, "w") as file:
            json.dump([(rank, failure.exitcode) for rank, failure in error.failures.items()], file)
        return 1
    except SignalException as error:
        return 128 + int(error.sigval)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
