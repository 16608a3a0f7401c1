"""Python imports this as it starts, in every process under `npu-ops run`."""

import importlib.machinery
import importlib.util
import itertools
import os
import sys

# The command may also start an interpreter of another environment, which is left alone.
if importlib.util.find_spec("_npu_ops_startup"):
    importlib.import_module("_npu_ops_startup.process").install()

# This file hides any other of its name, such as a distribution's. Run the next one too.
_here = os.path.dirname(__file__)  # noqa: PTH120
_later = [each for each in itertools.dropwhile(_here.__ne__, sys.path) if each != _here]
_hidden = importlib.machinery.PathFinder.find_spec("sitecustomize", _later)
if _hidden and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
