"""The part of a module's source that one of its functions needs, without `npu_ops.fuse`."""

import ast
import importlib.util
import symtable
import sys
from typing import NamedTuple

_AT_HAND = {"torch", *sys.stdlib_module_names}


class Excerpt(NamedTuple):
    imports: list[str]
    body: str
    needs: list[str]
    """The packages that it imports, besides torch and Python's own."""
    changed_elsewhere: list[str]
    """The globals that it reads, and that a function outside it may change."""


def excerpt(source: str, package: str | None, name: str) -> Excerpt:
    """It follows names, and so misses what a call of another function does to them."""
    statements = [part for each in ast.parse(source).body for part in _one_by_one(each, package)]
    unfusing = _Unfusing(statements)
    is_code = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
    plain = [each for each in statements if not isinstance(each, is_code)]
    data = set().union(*map(_binds, plain)) - {name}
    writes = {x: _binds(x) | (_changes(x) & data if x in plain else set()) for x in statements}
    # Comments stay wherever `fuse` was no more than a decorator.
    texts = {each: _text(each, source, unfusing) for each in statements}
    kept: set[ast.stmt] = set()
    wanted = {name, "annotations"}
    while more := [x for x in statements if x not in kept and writes[x] & wanted]:
        kept.update(more)
        wanted.update(*map(_reads, more))
    chosen = [each for each in statements if each in kept]
    imports = [each for each in chosen if isinstance(each, ast.Import | ast.ImportFrom)]
    packages = {
        (getattr(each, "module", None) or alias.name).partition(".")[0]
        for statement in chosen
        for each in ast.walk(statement)
        if isinstance(each, ast.Import | ast.ImportFrom)
        for alias in each.names
    }
    body = "\n\n\n".join(texts[each] for each in chosen if each not in imports)
    others = (x for x in statements if x not in kept and x not in plain)
    changed = set().union(*map(_changes, others)) & wanted & data
    return Excerpt([texts[x] for x in imports], body, sorted(packages - _AT_HAND), sorted(changed))


class _Unfusing(ast.NodeTransformer):
    def __init__(self, statements: list[ast.stmt]) -> None:
        self._spellings = set[str]()
        for each in statements:
            match each:
                case ast.Import(names=[ast.alias(name="npu_ops", asname=alias)]):
                    self._spellings.add(f"{alias or 'npu_ops'}.fuse")
                case ast.ImportFrom(module="npu_ops", names=[ast.alias(name="fuse", asname=alias)]):
                    self._spellings.add(alias or "fuse")

    def is_fuse(self, node: ast.expr) -> bool:
        return ast.unparse(node) in self._spellings

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return node.args[0] if self.is_fuse(node.func) and node.args else node


def _one_by_one(statement: ast.stmt, package: str | None) -> list[ast.stmt]:
    """An import as one absolute import for each of its names."""
    if isinstance(statement, ast.Import):
        return [ast.Import([each]) for each in statement.names]
    if isinstance(statement, ast.ImportFrom):
        relative = "." * statement.level + (statement.module or "")
        origin = importlib.util.resolve_name(relative, package)
        return [ast.ImportFrom(origin, [each], 0) for each in statement.names]
    return [statement]


def _text(statement: ast.stmt, source: str, unfusing: _Unfusing) -> str:
    """Also takes `fuse` out of the statement itself."""
    decorators = getattr(statement, "decorator_list", [])
    decorators[:] = [each for each in decorators if not unfusing.is_fuse(each)]
    before = ast.dump(statement)
    untouched = ast.dump(unfusing.visit(statement)) == before and not decorators
    return (untouched and ast.get_source_segment(source, statement)) or ast.unparse(statement)


def _binds(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    return set().union(*map(_binds, _children(node)))


def _changes(node: ast.AST) -> set[str]:
    """The names that it declares global, stores into, or calls a method of for its effect."""
    match node:
        case ast.Global(names=names):
            return set(names)
        case (
            ast.Subscript(value=owner, ctx=ast.Store() | ast.Del())
            | ast.Attribute(value=owner, ctx=ast.Store() | ast.Del())
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
        ):
            while isinstance(owner, ast.Subscript | ast.Attribute):
                owner = owner.value
            return {owner.id} if isinstance(owner, ast.Name) else set()
    return set().union(*map(_changes, _children(node)))


def _children(node: ast.AST) -> list[ast.AST]:
    """What only runs as a script is not part of the module that is imported."""
    is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    return [] if is_main else list(ast.iter_child_nodes(node))


def _reads(statement: ast.stmt) -> set[str]:
    """The globals that it reads. A function's own `x` does not bring in the module's."""

    def within(table: symtable.SymbolTable) -> set[str]:
        own = {x.get_name() for x in table.get_symbols() if x.is_referenced() and x.is_global()}
        return own.union(*map(within, table.get_children()))

    return within(symtable.symtable(ast.unparse(statement), "<excerpt>", "exec"))
