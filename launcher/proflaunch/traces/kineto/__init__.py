"""Reads the traces of torch.profiler."""
