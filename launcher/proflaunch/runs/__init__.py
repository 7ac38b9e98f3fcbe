"""The formats of the run folder and of the spool."""
