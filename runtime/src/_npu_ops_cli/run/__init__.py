"""The `npu-ops run` command, and the start-up of the processes under it."""
