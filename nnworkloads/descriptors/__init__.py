"""Operators: one module for each family, on the base that derives validation and inference from a rule."""
