"""Finds the variables that a template reads, from its syntax tree."""

from __future__ import annotations

from typing import Any

from jinja2 import nodes

_ROOTS = ("pillar", "grains")
_BUILT_IN = frozenset(
    {*_ROOTS, "salt", "saltenv", "sls", "slspath", "tpldir", "loop", "caller", "varargs", "kwargs"}
    | {"range", "dict", "namespace", "cycler", "joiner"}
)
_MAPPING_METHODS = frozenset({"get", "has_key", "items", "iteritems", "keys", "values", "update", "copy", "setdefault"})


def variables_read(syntax: nodes.Template) -> dict[str, bool]:
    """Each variable, and whether the template anywhere allows for its absence."""
    own = {node.name for node in syntax.find_all(nodes.Name) if node.ctx != "load"}
    own |= {node.name for node in syntax.find_all(nodes.Macro)} | {
        node.target for node in syntax.find_all(nodes.Import)
    }
    own |= {name if isinstance(name, str) else name[1] for n in syntax.find_all(nodes.FromImport) for name in n.names}
    reads: dict[str, bool] = {}
    for node in syntax.find_all(nodes.Expr):
        name, optional = _variable(node), False
        if isinstance(node, (nodes.Test, nodes.Filter)) and node.name in ("defined", "undefined", "default", "d"):
            name, optional = _variable(node.node), True
        elif isinstance(node, nodes.Call) and node.args:
            name, optional = _key_of(_asked_root(node.node), node.args[0]), True
        elif isinstance(node, nodes.Compare) and node.ops[0].op in ("in", "notin"):
            name, optional = _key_of(_root(node.ops[0].expr), node.expr), True
        if name and name not in own and name not in _BUILT_IN:
            reads[name] = reads.get(name, False) or optional
    return reads


def _root(node: Any) -> str | None:
    return node.name if isinstance(node, nodes.Name) and node.name in _ROOTS else None


def _key_of(root: str | None, key: Any) -> str | None:
    return f"{root}.{str(key.value).partition(':')[0]}" if root and isinstance(key, nodes.Const) else None


def _asked_root(function: nodes.Expr) -> str | None:
    """Return "pillar" or "grains" if `function` is pillar.get, salt['pillar.get'] or the same for grains."""
    if isinstance(function, nodes.Getattr) and function.attr in ("get", "has_key"):
        return _root(function.node)
    if isinstance(function, nodes.Getitem) and isinstance(function.arg, nodes.Const):
        return next((root for root in _ROOTS if function.arg.value == f"{root}.get"), None)
    return None


def _variable(node: Any) -> str | None:
    if isinstance(node, nodes.Name):
        return node.name
    if isinstance(node, nodes.Getitem):
        return _key_of(_root(node.node), node.arg)
    if isinstance(node, nodes.Getattr) and node.attr not in _MAPPING_METHODS:
        return _key_of(_root(node.node), nodes.Const(node.attr))
    return None
