"""Reduces one rank's Timeline to its summary."""
