"""`import mx_driving` runs this, which puts another module in its place."""

from npu_ops_testing.stand_ins import driving_sdk

driving_sdk.load()
