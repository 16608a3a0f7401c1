"""What must work before `npu_ops` or torch is imported: import hooks, and the set-up of a run.

It imports neither. npu-ops-testing may use it, so its names change only with the minor version.
"""
