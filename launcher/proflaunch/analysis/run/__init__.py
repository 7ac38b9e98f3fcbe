"""The record of every step becomes the whole run's figures and findings. No input or output."""
