"""Which state or pillar files apply to a machine, each rendered and read."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from trustygen.compiler.nested import merged, value_at
from trustygen.compiler.saltbase.diagnostics import BAD_TREE, MISSING_SOURCE, RUNAWAY_TEMPLATE, UNSUPPORTED_SALT
from trustygen.compiler.saltbase.salt_yaml import PlacedDict, PlacedList, read_mapping
from trustygen.compiler.saltbase.template import render
from trustygen.compiler.saltbase.tree import Root, Tree
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin

_RENDERERS = ("jinja|yaml", "yaml_jinja")


class Problems:
    """Gathers every file's problems, to report them in one run."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.findings += error.findings
            if any(finding.code == RUNAWAY_TEMPLATE.name for finding in error.findings):
                self.check()  # each further one could take as long

    def check(self) -> None:
        if self.findings:
            raise InputError(*dict.fromkeys(self.findings))


def full_pillar(tree: Tree, pillar: Mapping[str, Any], grains: Mapping[str, Any]) -> Mapping[str, Any]:
    """The tree's own pillar, with `pillar` laid over it."""
    if tree.pillar is None:
        return pillar
    problems = Problems()
    own: Mapping[str, Any] = {}
    for content in selected_files(tree.pillar, {"pillar": pillar, "grains": grains}, problems):
        own = merged(own, {key: value for key, value in content.items() if key != "include"})
    problems.check()
    return dict(merged(own, pillar))


def selected_files(
    root: Root, variables: Mapping[str, Any], problems: Problems, matters: Callable[[str], bool] = bool
) -> list[PlacedDict]:
    """The content of each file that top.sls selects and whose text `matters`, each after those that it includes."""
    contents: list[PlacedDict] = []
    seen: set[str] = set()

    def load(name: Any, origin: Origin, depth: int = 0) -> None:
        if not isinstance(name, str) or depth > 50:
            raise InputError(BAD_TREE.error("this must be the name of a state, at most 50 includes deep", origin))
        if name in seen:
            return
        seen.add(name)
        base = name.replace(".", "/")
        path = next((path for path in (f"{base}.sls", f"{base}/init.sls") if root.read(path, origin)), None)
        if path is None:
            raise InputError(MISSING_SOURCE.error(f"the tree has neither {base}.sls nor {base}/init.sls", origin))
        if not matters((root.read(path) or ("", ""))[1]):
            return
        folder = posixpath.dirname(path)
        content = _read(root, path, {**variables, "sls": name, "slspath": folder, "tpldir": folder or "."})
        includes = _list_at(content, "include")
        for index, included in enumerate(includes):
            with problems.collecting():
                if isinstance(included, str) and included.startswith("."):
                    included = f"{folder.replace('/', '.')}{included}".lstrip(".")
                load(included, includes.origin(index), depth + 1)
        contents.append(content)

    top = _read(root, "top.sls", variables)
    for environment, targets in top.items():
        if environment != "base":
            message = f"only the environment base is supported, not {environment}"
            problems.findings.append(UNSUPPORTED_SALT.error(message, top.origin(environment)))
        elif not isinstance(targets, PlacedDict | None):
            problems.findings.append(BAD_TREE.error("base must map targets to lists of states", top.origin("base")))
        elif targets:
            for target in targets:
                with problems.collecting():
                    for name, origin in _targeted(targets, target, variables):
                        with problems.collecting():
                            load(name, origin)
    return contents


def _read(root: Root, path: str, variables: Mapping[str, Any]) -> PlacedDict:
    name, text = root.read(path) or (path, "")
    first = text.partition("\n")[0]
    renderer = first[2:].replace(" ", "") if first.startswith("#!") else _RENDERERS[0]
    if renderer not in _RENDERERS:
        message = f"the renderer {renderer} is not supported, only jinja|yaml"
        raise InputError(UNSUPPORTED_SALT.error(message, Origin(name, 1, 1, len(first), first)))
    return read_mapping(render(name, text, {"saltenv": "base", **variables}, reader=root.read))


def _list_at(mapping: PlacedDict, key: Any) -> PlacedList:
    value = mapping.get(key)
    if not isinstance(value, PlacedList | None):
        raise InputError(BAD_TREE.error(f"{key} must hold a list of states", mapping.origin(key)))
    return value or PlacedList()


def _targeted(targets: PlacedDict, target: Any, variables: Mapping[str, Any]) -> list[tuple[Any, Origin]]:
    entries = _list_at(targets, target)
    options = [entry for entry in entries if isinstance(entry, dict) and entry.keys() == {"match"}]
    matcher = options[-1]["match"] if options else "glob"
    pattern, machine = str(target), str(variables["grains"].get("id", ""))
    if matcher in ("grain", "pillar"):
        *keys, wanted = pattern.split(":")
        value = value_at(variables["grains" if matcher == "grain" else "pillar"], *keys, default=())
        values = value if isinstance(value, (list, tuple, Mapping)) else [value]
        matches = any(fnmatchcase(str(item).lower(), wanted.lower()) for item in values)
    elif matcher == "list":
        matches = machine in pattern.split(",")
    elif matcher == "glob" and not set(pattern) & set("@ "):
        matches = fnmatchcase(machine, pattern)
    else:
        message = f"the matcher {'compound' if matcher == 'glob' else matcher} is not supported"
        raise InputError(UNSUPPORTED_SALT.error(message, targets.origin(target), "use glob, grain, pillar or list"))
    return [(entry, entries.origin(i)) for i, entry in enumerate(entries) if matches and entry not in options]
