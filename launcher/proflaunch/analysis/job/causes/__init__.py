"""Explains a job's parts from its ranks' tables, and turns that evidence into findings and advice."""
