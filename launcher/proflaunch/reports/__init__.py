"""Summaries as CSV, JSON, terminal text and HTML."""
