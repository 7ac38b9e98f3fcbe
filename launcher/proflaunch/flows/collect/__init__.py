"""From the spool to a finished run folder."""
