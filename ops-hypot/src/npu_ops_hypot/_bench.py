"""What `npu-ops bench` compares this op with."""

ARRAY_PEER = "numpy.hypot"
CARD_PEER = "mx_driving.hypot"
BROADCAST = ([35, 50, 80, 1, 3], [35, 1, 80, 171, 3])
TARGETS = {"cache": 5, "broadcast": 15, "compile": 0.8, "train": 3, "layout": 2}
