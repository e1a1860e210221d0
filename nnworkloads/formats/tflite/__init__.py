"""TFLite: `file` and `writer` handle the container, and `operators` has one row for each builtin."""
