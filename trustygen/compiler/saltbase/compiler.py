"""Extends Jinja's code generator to record each output's source line and to enforce the resource limits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.exceptions import TemplateSyntaxError

from trustygen.compiler.saltbase.limits import charge, expect_size

# What a template yields: text, with the line where it starts. A negative line is that of an expression, all
# of whose result comes from that one line. The two marks enclose the output of an included file.
Piece = str | tuple[int, str] | tuple[int, str, str]
INCLUDE_BEGINS, INCLUDE_ENDS = "include begins", "include ends"

_STORE = "_carried"


class UnsupportedTag(TemplateSyntaxError):
    pass


def join_pieces(pieces: Iterable[Piece]) -> str:
    texts = [piece if isinstance(piece, str) else piece[1] for piece in pieces]
    expect_size(sum(map(len, texts)))
    return charge("".join(texts))


class Generator(CodeGenerator):
    def visit_Output(self, node: nodes.Output, frame: Frame) -> None:
        for child in node.nodes:
            self.start_write(frame, child)
            if isinstance(child, nodes.TemplateData):
                self.write(repr((child.lineno, child.data)))
            else:
                self._write_call(f"({-child.lineno}, environment.show", [child], frame)
                self.write(")")
            self.end_write(frame)

    def visit_Include(self, node: nodes.Include, frame: Frame) -> None:
        self.simple_write(repr((-node.lineno, "", INCLUDE_BEGINS)), frame, node)
        super().visit_Include(node, frame)
        self.simple_write(repr((-node.lineno, "", INCLUDE_ENDS)), frame, node)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self._write_call("environment.join_values", node.nodes, frame)

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        rest = [part for operand in node.ops for part in (nodes.Const(operand.op), operand.expr)]
        self._write_call("environment.compare", [node.expr, *rest], frame)

    def visit_Dict(self, node: nodes.Dict, frame: Frame) -> None:
        parts = [part for pair in node.items for part in (pair.key, pair.value)]
        self._write_call("environment.mapping", parts, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        self.write("environment.charge(" if isinstance(node.arg, nodes.Slice) else "(")
        super().visit_Getitem(node, frame)
        self.write(")")

    def enter_frame(self, frame: Frame) -> None:
        self.writeline("environment.step()")  # once for each round of a loop, and each macro or file
        super().enter_frame(frame)

    def visit_Extends(self, node: nodes.Extends, frame: Frame) -> None:
        raise UnsupportedTag("extends", node.lineno)

    def visit_Block(self, node: nodes.Block, frame: Frame) -> None:
        raise UnsupportedTag("block", node.lineno)

    def visit_ScopedEvalContextModifier(self, node: nodes.ScopedEvalContextModifier, frame: Frame) -> None:
        raise UnsupportedTag("autoescape", node.lineno)

    def _write_call(self, function: str, arguments: Iterable[nodes.Expr], frame: Frame) -> None:
        self.write(f"{function}(")
        for argument in arguments:
            self.visit(argument, frame)
            self.write(", ")
        self.write(")")


def carry_through_loops(body: list[nodes.Node]) -> None:
    """Restore Jinja 2.8's scoping: a `set` in a loop is visible in later iterations, but not after it."""
    for statement in list(body):
        for field in ("body", "elif_", "else_"):
            carry_through_loops(getattr(statement, field, []))
        if isinstance(statement, nodes.For):
            position = next(index for index, other in enumerate(body) if other is statement)
            body[position:position] = _carry(statement)


def _carry(loop: nodes.For) -> list[nodes.Node]:
    """Keep a loop's variables in a namespace between iterations. Returns the statements to run before the loop."""
    store = f"{_STORE}{id(loop)}"
    line = {"lineno": loop.lineno}
    slots: dict[str, str] = {}
    own = _names(loop.target)
    for block, assignment in list(_assignments(loop.body)):
        position = next(index for index, other in enumerate(block) if other is assignment)
        for name in _names(assignment.target):
            if name not in own and not name.startswith(_STORE):
                slots.setdefault(name, f"slot{len(slots)}")
                target = nodes.NSRef(store, slots[name])
                block.insert(position + 1, nodes.Assign(target, nodes.Name(name, "load"), **line))
    if not slots:
        return []
    loop.body[:0] = [
        nodes.Assign(nodes.Name(name, "store"), nodes.Getattr(nodes.Name(store, "load"), slot, "load"), **line)
        for name, slot in slots.items()
    ]
    first = [nodes.Keyword(slot, nodes.Name(name, "load")) for name, slot in slots.items()]
    namespace = nodes.Call(nodes.EnvironmentAttribute("namespace"), [], first, None, None)
    return [nodes.Assign(nodes.Name(store, "store"), namespace, **line).set_lineno(loop.lineno)]


def _assignments(block: list[nodes.Node]) -> Iterator[tuple[list[nodes.Node], nodes.Assign | nodes.AssignBlock]]:
    for statement in block:
        if isinstance(statement, (nodes.Assign, nodes.AssignBlock)):
            yield block, statement
        elif isinstance(statement, nodes.If):
            for branch in (statement.body, *(other.body for other in statement.elif_), statement.else_):
                yield from _assignments(branch)


def _names(target: nodes.Node) -> list[str]:
    return [name.name for name in (target, *target.find_all(nodes.Name)) if isinstance(name, nodes.Name)]
