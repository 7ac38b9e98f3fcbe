"""Explains one rank's parts: the code behind idle, the kernels behind compute, the caller behind a wait."""
