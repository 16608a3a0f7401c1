"""Turns a graph of torch's ops into the fuser's graph of values."""
