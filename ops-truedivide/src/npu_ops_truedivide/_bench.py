"""What `npu-ops bench` compares this op with."""

ARRAY_PEER = "numpy.true_divide"
