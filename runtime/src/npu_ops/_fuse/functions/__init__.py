"""Runs a fused function: each of its traces, forward and backward."""
