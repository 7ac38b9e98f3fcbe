"""Trace readers, which turn one rank's profiler output into a Timeline."""
