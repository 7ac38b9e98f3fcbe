"""Checks a launch, and starts and supervises torchrun or a wrapped command."""
