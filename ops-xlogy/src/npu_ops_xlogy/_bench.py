"""What `npu-ops bench` compares this op with."""

ARRAY_PEER = "scipy.special.xlogy"
TARGETS = {"cache": 5, "train": 3, "layout": 2}
