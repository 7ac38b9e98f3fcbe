"""Access to files on a disk or an object store. Independent of the run format, so it does not import `runs`."""
