"""Compares our validation with Arm NN's own. Run `python -m tools.oracle --help` in the checkout."""
