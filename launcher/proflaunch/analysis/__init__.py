"""Reduces each rank's Timeline to a rank summary, and merges those into a job summary. Does no I/O."""
