"""Timeline to rank summary to job summary. Pure: no I/O."""
