"""Readers: one rank's files become a Timeline."""
