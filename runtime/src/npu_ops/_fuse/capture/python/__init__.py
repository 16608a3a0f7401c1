"""Runs a function's bytecode one instruction at a time, and stops before anything unsafe.

`frames` has the opcodes, `interpreter` has Python's rules for attributes, calls and operators, and
`safe_builtins` and `containers` list the native code that may run. `guards` turns each read of the
program's state into a check. Nothing in this folder imports torch.
"""
