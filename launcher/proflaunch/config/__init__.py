"""The configuration: its schema, composition through Hydra, and validation."""
