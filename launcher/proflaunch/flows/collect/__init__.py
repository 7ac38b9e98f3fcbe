"""Turns the nodes' spools into a finished run folder."""
