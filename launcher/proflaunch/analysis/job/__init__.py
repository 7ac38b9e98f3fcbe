"""Merges rank summaries into the job's, and makes its findings."""
