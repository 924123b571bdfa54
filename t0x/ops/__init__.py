"""Matmuls and attention, with their kernels."""
