from npu_ops_testing.stand_ins import lacking

__getattr__ = lacking(__name__)
