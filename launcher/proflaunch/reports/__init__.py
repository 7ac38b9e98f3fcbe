"""Renders results as CSV, JSON, terminal text, HTML and Perfetto timelines."""
