"""What `npu-ops bench` measures (rows), how (timing), and what it prints (report)."""
