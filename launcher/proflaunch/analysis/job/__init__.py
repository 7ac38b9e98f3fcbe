"""Merges rank summaries into the job summary, and derives its findings and warnings."""
