"""The fuser's own graph of values and buffers, and the passes over it."""
