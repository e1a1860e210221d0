"""Times each feature beside its best peer: `python -m tools.benchmark --help`."""
