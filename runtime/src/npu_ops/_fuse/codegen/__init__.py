"""Generates the C++ of kernels and the Python that launches them, and builds the kernels."""
