"""Holds the sitecustomize of `proflaunch wrap`, and nothing that could shadow a module."""
