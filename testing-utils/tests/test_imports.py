import ast
import re
from pathlib import Path

import npu_ops_testing

DECLARED = re.compile(r"(npu_ops\._for_testing|_npu_ops_startup(\.\w+)?)\.[a-zA-Z]\w*")
PRIVATE = re.compile(r"_npu_ops|npu_ops\.(\w+\.)*_(?!_)")


def names_used(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_it_reaches_the_runtimes_private_parts_only_where_that_is_declared():
    sources = Path(npu_ops_testing.__file__).parent.rglob("*.py")
    private = {name for path in sources for name in names_used(path) if PRIVATE.match(name)}
    assert private
    assert [name for name in private if not DECLARED.fullmatch(name)] == []
