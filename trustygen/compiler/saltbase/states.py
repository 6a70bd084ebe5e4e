"""The files that a machine's states would write."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from trustygen.compiler.layout import is_within
from trustygen.compiler.saltbase.diagnostics import BAD_TREE, MISSING_SOURCE, UNSUPPORTED_SALT
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.salt_yaml import PlacedDict
from trustygen.compiler.saltbase.template import render
from trustygen.compiler.saltbase.top import Problems, full_pillar, selected_files
from trustygen.compiler.saltbase.tree import Tree
from trustygen.errors import InputError
from trustygen.findings import Code, Origin

IMAGE_WITHOUT_TAG = Code(
    "image-without-tag",
    cause="An image's name would hold the word None, because a pillar value is null. A tree's own tags are blanks.",
    cure="Set the pillar key, such as kube-proxy_docker_tag, or build from the release tarball, which has the tags.",
)

KEYWORDS = ("include", "exclude", "extend")

_UNDERSTOOD = frozenset(
    {"name", "names", "source", "template", "context", "defaults", "mode", "file_mode", "include_pat", "exclude_pat"}
)
# These change neither which files exist nor what they hold.
_HARMLESS = frozenset(
    {"user", "group", "makedirs", "dir_mode", "order", "backup", "show_diff", "show_changes", "clean", "failhard"}
    | {"require", "require_in", "watch", "watch_in", "listen", "listen_in", "onchanges_in", "include_empty"}
)
_NULL_IMAGE = re.compile(r"""^[^#\n]*?\bimage["']?[ \t]*:[ \t]*["']?(?:[^\s"']*[:/@])?(None)\b""", re.MULTILINE)


@dataclass(frozen=True)
class Declaration:
    """One function of one state, for one name."""

    file: PlacedDict
    id: Any
    function: str  # such as file.managed
    name: str
    holders: dict[str, PlacedDict]  # for each argument, the mapping in which it is written

    def get(self, argument: str) -> Any:
        return self.holders[argument][argument] if argument in self.holders else None

    def origin(self, argument: str | None = None) -> Origin:
        return self.holders[argument].origin(argument) if argument in self.holders else self.file.origin(self.id)


def declarations(file: PlacedDict, state_id: Any) -> Iterator[Declaration]:
    """The calls that a state declares, whichever of Salt's spellings it uses."""
    body = file[state_id]
    if isinstance(body, str):
        body = {body: []}
    if not isinstance(body, dict):
        raise InputError(BAD_TREE.error(f"the state {state_id} must name a function", file.origin(state_id)))
    for function, items in body.items():
        if not isinstance(items, list | None):
            raise InputError(BAD_TREE.error(f"the arguments of {function} must be a list", file.origin(state_id)))
        holders: dict[str, PlacedDict] = {}
        for item in items or ():
            if isinstance(item, PlacedDict):
                holders.update(dict.fromkeys(item, item))
            elif "." not in str(function):
                function = f"{function}.{item}"
        names = holders["names"]["names"] if "names" in holders else None
        if not isinstance(names, list):
            names = [holders["name"]["name"] if "name" in holders else state_id]
        for name in names:
            if isinstance(name, dict) and len(name) == 1:  # a name with arguments of its own
                ((name, more),) = name.items()
                own = [item for item in more if isinstance(item, PlacedDict)] if isinstance(more, list) else []
                yield Declaration(file, state_id, str(function), str(name), holders | {k: i for i in own for k in i})
            else:
                yield Declaration(file, state_id, str(function), str(name), holders)


@dataclass(frozen=True)
class ManagedFile:
    path: str
    rendered: Rendered
    mode: int
    source: Source = field(compare=False, repr=False)


@dataclass(frozen=True)
class Source:
    """A file of the tree, and where a state puts it."""

    path: str
    name: str  # as findings show it
    text: str
    state: Declaration

    @property
    def is_template(self) -> bool:
        return bool(self.state.get("template"))

    @property
    def context(self) -> dict[str, Any]:
        return {**(self.state.get("defaults") or {}), **(self.state.get("context") or {})}


def managed_files(
    tree: Tree,
    pillar: Mapping[str, Any],
    grains: Mapping[str, Any],
    under: tuple[str, ...],
    context_for: Callable[[Source], Mapping[str, Any]] | None = None,
) -> list[ManagedFile]:
    """What the states that `grains` select write below the folders `under`, sorted by path.

    `pillar` is laid over the tree's own, and `context_for(source)` over the state's context.
    """
    problems = Problems()
    variables = {"pillar": full_pillar(tree, pillar, grains), "grains": grains}
    files = []
    for source in find_sources(tree, variables, under, problems):
        with problems.collecting():
            rendered = Rendered(source.name, source.text, source.text)
            if source.is_template:
                context = {**variables, **source.context, **(context_for(source) if context_for else {})}
                state = source.state.file.rendered.name
                rendered = render(source.name, source.text, context, reader=tree.states.read, state=state)
                _refuse_null_images(rendered, variables["pillar"])
            files.append(ManagedFile(source.path, rendered, _mode(source.state), source))
    problems.check()
    return files


def find_sources(tree: Tree, variables: Mapping[str, Any], under: tuple[str, ...], problems: Problems) -> list[Source]:
    """Find the files that `managed_files` would write, without rendering them."""
    sources: dict[str, Source] = {}
    matters = _may_write(under, variables) if tree.is_from_kubernetes else bool
    contents = selected_files(tree.states, variables, problems, matters)
    for content in contents:
        for state_id in (key for key in content if key not in KEYWORDS):
            with problems.collecting():
                for state in declarations(content, state_id):
                    _apply(tree, state, under, sources)
    for content in contents:
        with problems.collecting():
            _refuse_later_changes(content, {source.state.id for source in sources.values()}, under)
    return [sources[path] for path in sorted(sources)]


def _may_write(under: tuple[str, ...], variables: Mapping[str, Any]) -> Callable[[str], bool]:
    """A filter for state files: whether a file's text could write below the folders `under`.

    Most of a Kubernetes tree installs packages and services, and compiling those states would double the time.

    A state is passed over if neither it nor the variables name a wanted folder, and it draws on nothing else.
    """
    folders = [folder.rstrip("/") for folder in under]
    names = [posixpath.basename(folder) for folder in folders]
    parents = "|".join(re.escape(posixpath.dirname(folder)) for folder in folders)
    given = repr(variables)
    if any(f"/{name}" in given or f"'{name}'" in given for name in names):
        return bool
    signs = re.compile(rf"^#!|\b(include|import|extend|exclude|recurse)|\bsalt\s*(\[|\.\w+\.)|({parents})(?!/?\w)")
    return lambda text: "{%" not in text or any(name in text for name in names) or signs.search(text) is not None


def _apply(tree: Tree, state: Declaration, under: tuple[str, ...], sources: dict[str, Source]) -> None:
    path = posixpath.normpath(state.name)
    holds_wanted = any(is_within(folder, path) for folder in under)
    if state.function == "file.absent":
        for gone in [other for other in sources if is_within(other, path)]:
            del sources[gone]
    elif state.function in ("file.managed", "file.recurse"):
        if is_within(path, *under) or (holds_wanted and state.function == "file.recurse"):
            _check_arguments(state)
            for source in _sources_of(tree, state, path, under):
                if source.path in sources:
                    message = f"{source.path} is also written at {sources[source.path].state.origin()}"
                    raise InputError(BAD_TREE.error(message, state.origin()))
                sources[source.path] = source
    elif state.function != "file.directory" and any(folder.rstrip("/") in state.name for folder in under):
        message = f"{state.function} is not supported for {state.name}"
        raise InputError(UNSUPPORTED_SALT.error(message, state.origin(), "use file.managed or file.recurse"))


def _check_arguments(state: Declaration) -> None:
    for argument in state.holders:
        if argument not in _UNDERSTOOD and argument not in _HARMLESS:
            message = f"the argument {argument} of {state.function} is not supported"
            raise InputError(UNSUPPORTED_SALT.error(message, state.origin(argument)))
    if state.get("template") not in (None, False, "jinja"):
        message = f"the template engine {state.get('template')} is not supported, only jinja"
        raise InputError(UNSUPPORTED_SALT.error(message, state.origin("template")))
    for argument in ("context", "defaults"):
        if not isinstance(state.get(argument), dict | None):
            raise InputError(BAD_TREE.error(f"{argument} must be a mapping", state.origin(argument)))


def _sources_of(tree: Tree, state: Declaration, path: str, under: tuple[str, ...]) -> Iterator[Source]:
    origin, given = state.origin("source"), state.get("source")
    addresses = given if isinstance(given, list) and given else [given]
    for address in addresses:  # the first that exists
        if not isinstance(address, str) or not address.startswith("salt://"):
            raise InputError(UNSUPPORTED_SALT.error(f"{path} needs a source that starts with salt://", origin))
        inner = address.removeprefix("salt://")
        if state.function == "file.managed":
            if found := tree.states.read(inner, origin):
                yield Source(path, *found, state)
                return
        elif names := tree.states.list(inner, origin):
            for name in names:
                wanted = is_within(f"{path}/{name}", *under) and _is_selected(state, name)
                if wanted and (found := tree.states.read(f"{inner}/{name}", origin)):
                    yield Source(f"{path}/{name}", *found, state)
            return
    hint = "add it, or turn off the pillar switch that selects this state"
    if inner.startswith("kube-addons/"):
        hint = "the add-ons are in cluster/addons: name the whole Kubernetes checkout, or the release's salt tarball"
    raise InputError(MISSING_SOURCE.error(f"the tree lacks {inner}, the source of {path}", origin, hint))


def _is_selected(state: Declaration, name: str) -> bool:
    def matches(argument: str) -> bool:
        given = state.get(argument)
        try:
            return any(
                re.search(pattern[2:], name) if pattern.startswith("E@") else fnmatchcase(name, pattern)
                for pattern in map(str, given if isinstance(given, list) else [given])
            )
        except re.error as error:
            message = f"this is not a regular expression: {error}"
            raise InputError(BAD_TREE.error(message, state.origin(argument))) from error

    return (not state.get("include_pat") or matches("include_pat")) and not (
        state.get("exclude_pat") and matches("exclude_pat")
    )


def _mode(state: Declaration) -> int:
    argument = "mode" if state.function == "file.managed" else "file_mode"
    text = str(state.get(argument) or 644)
    if not re.fullmatch(r"0?[0-7]{3,4}", text):
        raise InputError(BAD_TREE.error(f"{text} is not a mode, such as 644", state.origin(argument)))
    return int(text, 8)


def _refuse_later_changes(content: PlacedDict, wanted_ids: set[Any], under: tuple[str, ...]) -> None:
    if content.get("exclude"):
        raise InputError(UNSUPPORTED_SALT.error("exclude is not supported", content.origin("exclude")))
    extended = content.get("extend")
    for state_id in extended if isinstance(extended, PlacedDict) else ():
        if state_id in wanted_ids or any(folder in str(extended[state_id]) for folder in under):  # type: ignore[index]
            message = f"extend is not supported for {state_id}"
            raise InputError(UNSUPPORTED_SALT.error(message, content.origin("extend"), "change the state itself"))


def _refuse_null_images(rendered: Rendered, pillar: Mapping[str, Any]) -> None:
    findings = []
    for match in _NULL_IMAGE.finditer(rendered.text) if "None" in rendered.text else ():
        origin = rendered.origin(rendered.text.count("\n", 0, match.start()) + 1)
        keys = [str(key) for key, value in pillar.items() if value is None and str(key) in (origin.excerpt or "")]
        cause = f"pillar.{keys[0]} is null" if keys else "a value is null"
        hint = f"set {f'pillar.{keys[0]}' if keys else 'it'} in the spec, or in the file given to `render --pillar`"
        findings.append(IMAGE_WITHOUT_TAG.error(f"this image's name would hold None, because {cause}", origin, hint))
    if findings:
        raise InputError(*findings)
