"""Starting and supervising torchrun."""
