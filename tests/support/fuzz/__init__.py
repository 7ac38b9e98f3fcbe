"""Mutation fuzzing of the readers and parsers. `scripts/fuzz.py` runs it at length, and the quick tier briefly."""
