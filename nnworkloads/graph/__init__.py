"""Graphs of validated workloads: building, checking and rewriting them."""
