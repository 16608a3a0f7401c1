"""Turns a call of a Python function into a graph of torch's ops, with the guards for reusing it."""
