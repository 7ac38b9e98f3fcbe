"""One launch: the checks, the job, and storing its run."""
