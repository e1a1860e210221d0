"""Dims, proofs about them, data types and tensor descriptions."""
