"""What `new_op` works out for itself.

For one of torch's ops, `torch_op` gives kernels, and `bounds` measures them. For a user's function,
`script` loads it, `guesses` finds calls of it, and `coverage` collects the kernels of those calls.
"""
