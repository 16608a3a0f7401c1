"""Python imports this as it starts, in every process under `npu-ops run`."""

import importlib.machinery
import importlib.util
import os
import sys

# The command may also start an interpreter of another environment, which is left alone.
if importlib.util.find_spec("_npu_ops_cli"):
    importlib.import_module("_npu_ops_cli.run.startup").install()

# This file hides any other of its name, such as a distribution's. Run that one too.
_here = os.path.dirname(__file__)  # noqa: PTH120
_hidden = importlib.machinery.PathFinder.find_spec(
    "sitecustomize", [folder for folder in sys.path if folder != _here]
)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
