"""`npu_ops.fuse(model)`: finds the formulas in a module, from what its code does."""
