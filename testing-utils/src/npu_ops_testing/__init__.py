"""Tools for testing npu-ops operators, and programs that use them.

`accuracy` has references and ULP comparison, and `contract` the suite that every op passes.
`run`, `plugin` and `acceptance` are opt-in pytest plugins, and `cann` is a stand-in for CANN.
"""
