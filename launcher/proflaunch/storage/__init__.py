"""Files on a disk or an object store. Knows nothing of runs."""
