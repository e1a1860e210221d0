"""Backends: their protocol and registry, and the sessions that route layers to them."""
