"""The `npu-ops run` command."""
