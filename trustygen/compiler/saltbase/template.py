"""Renders a template, and collects its output with source lines, or its errors. Each is compiled once."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from types import CodeType
from typing import Any

from jinja2 import Template, TemplateNotFound, TemplateSyntaxError, nodes

from trustygen.compiler.saltbase import diagnostics, limits
from trustygen.compiler.saltbase.compiler import INCLUDE_BEGINS, Piece, UnsupportedTag, carry_through_loops
from trustygen.compiler.saltbase.diagnostics import RUNAWAY_TEMPLATE
from trustygen.compiler.saltbase.limits import RenderError
from trustygen.compiler.saltbase.operations import as_text
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.sandbox import (
    Place,
    SaltFunctions,
    Sandbox,
    Unset,
    UnsetError,
    explain_unset,
    template_place,
)
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin

_MARKUP = re.compile(r"\{[{%#]")
_AS_IT_IS = "if the file is no Jinja template, list it as {file: NAME, template: false}"

# From the path in an `include` or `import` to the file's name, as findings show it, and its text; None if it is absent.
Reader = Callable[[str], tuple[str, str] | None]

_CURRENT: ContextVar[Rendering] = ContextVar("rendering")
_MAX_PROBLEMS = 50
_SALT_TAG = re.compile(r"unknown tag '((?:import|load)_(?:yaml|json|text)|profile)'")
# Raw blocks, comments and tags match whole, so that what is inside them stays. No shell has a space after ${#.
_TAG_OR_SHELL_LENGTH = re.compile(
    r"\{%[-+]?\s*raw\s*[-+]?%\}.*?(?:\{%[-+]?\s*endraw|\Z)|\$\{#(?![-+]?\s)|\{#.*?(?:#\}|\Z)"
    r"""|\{[{%](?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^"'])*?(?:[}%]\}|\Z)""",
    re.DOTALL,
)
_NO_FILTER = re.compile(r"No filter named '([^']+)'")


def render_text(name: str, text: str, variables: Mapping[str, Any]) -> Rendered:
    """Render a user's pod or add-on. `name` is its path, as findings show it."""
    try:
        return render(name, text, variables)
    except InputError as error:
        hinted = (replace(f, hint=f"{f.hint}. Or, {_AS_IT_IS}" if f.hint else _AS_IT_IS) for f in error.findings)
        raise InputError(*hinted) from error


def render(
    name: str, text: str, variables: Mapping[str, Any], *, reader: Reader | None = None, state: str | None = None
) -> Rendered:
    """Render a template. With a `reader` it is a tree's: it may include others, and loops scope as in Jinja 2.8."""
    if not _MARKUP.search(text):
        return Rendered(name, text, text)
    try:
        copied = _plain(variables)
    except RecursionError:
        raise InputError(RUNAWAY_TEMPLATE.error("the variables are nested too deeply", Origin(name))) from None
    return Rendering(copied, state, reader).run(name, text)


def _plain(value: Any) -> Any:
    """A deep copy in built-in types, which the template may change."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (int, float)):
        return value + 0
    return str(value)


class _Environment(Sandbox):
    def show(self, value: Any) -> str:
        if isinstance(value, Unset):  # go on, to report the others too
            _CURRENT.get().note_unset(value)
            return ""
        return as_text(value)

    def _load_template(self, name: str, globals: Any) -> Template:
        return _CURRENT.get().include(name)


_ENVIRONMENT = _Environment()


def parse(name: str, text: str) -> nodes.Template:
    """The template's syntax tree."""
    try:
        return _parse(text)
    except Exception as error:
        raise InputError(_finding(error, name, text, getattr(error, "lineno", 1))) from error


def _parse(text: str) -> nodes.Template:
    if len(text) > limits.MAX_SIZE:
        raise limits.runaway(f"it is longer than the limit of {limits.MAX_SIZE:,} characters")
    return _ENVIRONMENT.parse(text)


@functools.lru_cache(maxsize=512)
def _compile(text: str, in_tree: bool) -> CodeType:
    syntax = _parse(text if in_tree else _with_shell_lengths_escaped(text))
    if in_tree:
        carry_through_loops(syntax.body)
    return _ENVIRONMENT.compile(syntax)


def _with_shell_lengths_escaped(text: str) -> str:
    """Escape each shell ${#name}, which Jinja would read as the start of a comment."""
    if "${#" not in text or len(text) > limits.MAX_SIZE:
        return text
    return _TAG_OR_SHELL_LENGTH.sub(lambda match: "${{'{#'}}" if match[0] == "${#" else match[0], text)


class Rendering:
    def __init__(self, variables: dict[str, Any], state: str | None, reader: Reader | None) -> None:
        self._variables, self._state, self._reader = variables, state, reader
        self._globals = {**_ENVIRONMENT.globals, "salt": SaltFunctions(variables), **variables}
        self._sources: dict[Template, tuple[str, str]] = {}
        self._unset: dict[tuple[Place | None, str], Unset] = {}

    def run(self, name: str, text: str) -> Rendered:
        problems: list[Finding] = []
        current = _CURRENT.set(self)
        budget = limits.BUDGET.set(limits.Budget())
        try:
            template = self._load(name, text)
            limits.BUDGET.set(limits.Budget())  # compiling has a limit of its own
            rendered = _collect(name, text, template.root_render_func(template.new_context()))
            if not self._unset:
                return rendered
        except InputError as error:
            here = _origin(*self._locate(_place_of_error(error), name, text))
            problems += [replace(finding, origin=finding.origin or here) for finding in error.findings]
        except UnsetError as error:
            self.note_unset(error.unset)
        except Exception as error:  # an expression can raise anything
            problems.append(_finding(error, *self._locate(_place_of_error(error), name, text)))
        finally:
            limits.BUDGET.reset(budget)
            _CURRENT.reset(current)
        for unset in self._unset.values():
            message, hint = explain_unset(unset, self._variables, self._state)
            origin = _origin(*self._locate(unset._place, name, text), word=str(unset._undefined_name))
            problems.append(diagnostics.UNSET_VARIABLE.error(message, origin, hint))
        raise InputError(*dict.fromkeys(problems))

    def note_unset(self, unset: Unset) -> None:
        if len(self._unset) < _MAX_PROBLEMS:
            self._unset.setdefault((unset._place, str(unset._undefined_name)), unset)

    def include(self, path: str) -> Template:
        if self._reader is None:
            raise RenderError(
                diagnostics.UNSAFE_TEMPLATE, "only a template of a manifest tree may include or import a file"
            )
        found = self._reader(as_text(path))
        if found is None:
            raise TemplateNotFound(path)
        return self._load(*found)

    def _load(self, name: str, text: str) -> Template:
        """Make a fresh Template, so that no rendering sees another's changes to the exports that Jinja caches."""
        try:
            code = _compile(text, in_tree=self._reader is not None)
        except Exception as error:
            line = error.lineno if isinstance(error, TemplateSyntaxError) else 1
            raise InputError(_finding(error, name, text, line)) from error
        template = Template.from_code(_ENVIRONMENT, code, self._globals)
        self._sources[template] = name, text
        return template

    def _locate(self, place: Place | None, name: str, text: str) -> tuple[str, str, int]:
        if place is None:
            return name, text, 1
        template, python_line = place
        return *self._sources[template], template.get_corresponding_lineno(python_line)


def _collect(name: str, source: str, pieces: Iterable[Piece]) -> Rendered:
    texts: list[str] = []
    lines = [1]
    size = depth = line = 0
    blank = True  # the last line of output holds only white space so far, so what follows decides where it came from
    for piece in pieces:
        if isinstance(piece, str):  # from a filter or call block
            piece = (-abs(line or 1), piece)
        if not depth:
            line = piece[0]
        if len(piece) == 3:
            depth += 1 if piece[2] == INCLUDE_BEGINS else -1
        text = piece[1]
        size += len(text)
        if size > limits.MAX_SIZE:
            error = limits.runaway(f"its result is longer than the limit of {limits.MAX_SIZE:,} characters")
            raise InputError(_finding(error, name, source, abs(line)))
        if not text:
            continue
        texts.append(text)
        if blank:
            lines[-1] = abs(line)
        breaks = text.count("\n")
        lines += range(line + 1, line + 1 + breaks) if line > 0 else [-line] * breaks
        blank = (blank or breaks > 0) and not text.rpartition("\n")[2].strip()
    if source.endswith("\n"):  # Jinja drops it, and Salt puts it back
        texts.append("\n")
    return Rendered(name, "".join(texts), source, tuple(lines))


def _place_of_error(error: Exception) -> Place | None:
    return template_place(reversed(list(traceback.walk_tb(error.__traceback__))))


def _finding(error: Exception, name: str, text: str, line: int) -> Finding:
    origin = _origin(name, text, line)
    if isinstance(error, (RecursionError, MemoryError, SyntaxError)):  # the last: Python's own limits on nesting
        error = limits.runaway("it nests past the limit")
    if isinstance(error, RenderError):
        return error.code.error(error.message, origin, error.hint)
    if isinstance(error, UnsupportedTag):
        return diagnostics.UNSUPPORTED_SALT.error(f"the tag {error.message} is not supported", origin)
    if isinstance(error, TemplateNotFound):
        return diagnostics.MISSING_SOURCE.error(f"the tree has no file {error.name}", origin)
    message = re.sub(r" at 0x[0-9a-f]+", "", str(getattr(error, "message", None) or error))[:300]
    if match := _SALT_TAG.search(message):
        return diagnostics.UNSUPPORTED_SALT.error(f"Salt's tag {match[1]} is not supported", origin)
    if match := _NO_FILTER.search(message):
        hint = "there are Jinja's own filters, but for random and those for HTML, and Salt's json"
        return diagnostics.TEMPLATE_ERROR.error(
            f"there is no filter {match[1]}", _origin(name, text, line, match[1]), hint
        )
    if isinstance(error, OverflowError):
        return diagnostics.RUNAWAY_TEMPLATE.error(f"the template runs away: {message}", origin)
    if isinstance(error, TemplateSyntaxError):
        hint = "put text that is not Jinja between {% raw %} and {% endraw %}"
        return diagnostics.TEMPLATE_ERROR.error(f"this is not valid Jinja: {message}", origin, hint)
    return diagnostics.TEMPLATE_ERROR.error(f"this expression fails: {message}", origin)


def _origin(name: str, text: str, line: int, word: str | None = None) -> Origin:
    """The place of `word` in the statement that starts at `line`, else that whole line."""
    lines = text.split("\n")
    line = max(1, min(line, len(lines)))
    for number, excerpt in enumerate(lines[line - 1 : line + 9] if word else (), line):
        for match in re.finditer(rf"(?<![\w-]){re.escape(word or '')}(?!\w)", excerpt[:2000]):
            before = excerpt[: match.start()]
            if number > line or max(before.rfind("{{"), before.rfind("{%")) >= max(
                before.rfind("}}"), before.rfind("%}")
            ):
                return Origin(name, number, match.start() + 1, len(match[0]), excerpt)
        if excerpt.rstrip().endswith(("%}", "}}")):
            break
    excerpt = lines[line - 1]
    return Origin(name, line, len(excerpt) - len(excerpt.lstrip()) + 1, len(excerpt.strip()), excerpt)
