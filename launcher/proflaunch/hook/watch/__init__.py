"""What the hook does for the whole job: it counts steps, and learns the layout."""
