"""Turns the paths of traces and runs into results."""
