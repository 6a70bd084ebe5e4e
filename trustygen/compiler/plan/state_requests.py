"""Applies `components.NAME.cpurequest` and `memoryrequest` to any state of a saltbase tree."""

from __future__ import annotations

import copy
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from trustygen.compiler import layout
from trustygen.compiler.plan.document import read_documents
from trustygen.compiler.quoting import json_text
from trustygen.compiler.saltbase.states import ManagedFile, Source
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.validate import UNKNOWN_KEY
from trustygen.compiler.spec.workloads import Template
from trustygen.findings import Code, Finding, nearest

IGNORED_REQUEST = Code(
    "ignored-request",
    cause="A cpurequest or memoryrequest reaches no pod: no machine has that state, its file has no place for it, or "
    "it is under `pillar`, where a state's own context hides it.",
    cure="Set it under components.NAME, where NAME is the state's folder or the file that it writes.",
)

_RESOURCES = {"cpurequest": "cpu", "memoryrequest": "memory"}


def state_names(source: Source) -> list[str]:
    """What `components` may call the file, the most exact first. One of our own pods goes by its file's name alone."""
    stem = posixpath.basename(source.path).partition(".")[0]
    if stem in layout.POD_COMPONENTS and posixpath.dirname(source.path) == layout.MANIFESTS:
        return [stem]
    sls = PurePath(source.state.file.rendered.name)
    names = (stem, re.sub(r"^[0-9]+-", "", stem), sls.parent.name if sls.stem == "init" else sls.stem)
    return [name for name in dict.fromkeys(map(str.lower, names)) if name not in layout.COMPONENTS]


def requests_for(cluster: Cluster, source: Source) -> dict[str, str]:
    """What the spec lays over the state's context."""
    components = [cluster.components[name] for name in reversed(state_names(source)) if name in cluster.components]
    return {key: value for component in components for key in _RESOURCES if (value := getattr(component, key))}


def with_requests(cluster: Cluster, file: ManagedFile, findings: list[Finding]) -> ManagedFile:
    """Set each request for which the file has no variable in the first container of the rendered pod."""
    source = file.source
    unread = {key: value for key, value in requests_for(cluster, source).items() if not _reads(source, key)}
    documents = read_documents(file.rendered) if unread else ()
    if not documents:
        return file
    objects = [copy.deepcopy(document.data) for document in documents]
    containers = list(filter(None, map(_first_container, objects)))
    name = next(name for name in state_names(source) if name in cluster.components)
    if len(containers) > 1:
        for key in unread:
            message = f"{source.name} has several pods and never reads {key}, so it is ignored there"
            hint = f"write {{{{ {key} }}}} in that file, with a default in the state's context"
            findings.append(IGNORED_REQUEST.warning(message, cluster.origin("components", name, key), hint))
    if len(containers) != 1:
        return file
    for key, amount in unread.items():
        set_request(containers[0], _RESOURCES[key], amount)
    if objects == [document.data for document in documents]:
        return file
    data = objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects}
    return replace(file, rendered=replace(file.rendered, text=json_text(data), source_lines=(1,)))


def set_request(container: dict[str, Any], resource: str, amount: str) -> None:
    resources = container["resources"] = container.get("resources") or {}
    if not isinstance(resources, dict) or not all(isinstance(part, dict | None) for part in resources.values()):
        return  # the checks refuse this pod
    # The oldest trees give only a limit, which then is the request too.
    kinds = [kind for kind in ("requests", "limits") if resource in (resources.get(kind) or {})] or ["requests"]
    amounts = resources[kinds[0]] = resources.get(kinds[0]) or {}
    if str(amounts.get(resource)) != amount:
        amounts[resource] = amount


def hidden_pillar_requests(cluster: Cluster, files: Iterable[ManagedFile]) -> Iterator[Finding]:
    """Warn of a request in the pillar that has no effect, because templates take it from their state's context."""
    sources = [file.source for file in files if file.source.is_template]
    own = [entry.text for entry in (*cluster.pods, *cluster.addons) if isinstance(entry, Template)]
    for key in _RESOURCES:
        if key not in cluster.pillar or any(key in text for text in own):
            continue
        from_pillar = re.compile(rf"pillar\W+(get\W+)?{key}\b")
        if any(from_pillar.search(source.text + source.state.file.rendered.source) for source in sources):
            continue
        if any(key in source.context for source in sources):
            message = f"pillar.{key} has no effect: the manifests take {key} from the context of their states"
            hint = f"set components.NAME.{key}, where NAME is a component or a state of the tree"
            yield IGNORED_REQUEST.warning(message, cluster.origin("pillar", key), hint)


def unknown_states(
    cluster: Cluster, at: tuple[str, ...], names: Iterable[str], files: Iterable[ManagedFile]
) -> Iterator[Finding]:
    """Report the `names` under `at` in the spec that match none of the `files` that they could apply to."""
    known = {name for file in files for name in state_names(file.source)}
    for name in names:
        if name not in known:
            message = f"the tree gives these machines no pod or add-on named {name}"
            origin = cluster.origin(*at, name)
            if guess := nearest(name, {*known, *layout.COMPONENTS}):
                yield UNKNOWN_KEY.error(message, origin, f"did you mean {guess}?")
            else:
                yield IGNORED_REQUEST.warning(
                    message, origin, f"it gives them {', '.join(sorted(known)[:20]) or 'no other'}"
                )


def _reads(source: Source, key: str) -> bool:
    return source.is_template and key in source.text


def _first_container(data: Any) -> dict[str, Any] | None:
    try:
        container = (data["spec"] if data["kind"] == "Pod" else data["spec"]["template"]["spec"])["containers"][0]
    except (TypeError, LookupError):
        return None
    return container if isinstance(container, dict) else None
