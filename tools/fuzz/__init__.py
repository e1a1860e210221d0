"""Feeds the readers mutants of our own files: `python -m tools.fuzz --help`."""
