"""From paths to results."""
