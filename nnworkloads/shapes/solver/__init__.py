"""The reasoning behind `proofs`."""
