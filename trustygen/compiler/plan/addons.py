"""Turns each entry of `addons` into a file of objects, and gives every object its namespace."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from trustygen.compiler import layout
from trustygen.compiler.nested import KeyPath, value_at
from trustygen.compiler.plan.apis import cluster_wide_kinds
from trustygen.compiler.plan.charts import render_chart, render_kustomization
from trustygen.compiler.plan.document import Document, cached_documents, objects_in
from trustygen.compiler.plan.hooks import HOOK, hook_events, never_runs, without_idle_hooks
from trustygen.compiler.plan.model import Addon, File
from trustygen.compiler.plan.templates import file_name, render_template
from trustygen.compiler.quoting import json_text
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.validate import BAD_VALUE
from trustygen.compiler.spec.workloads import AddonEntry, Chart, Kustomization, RemoteAddon, SecretAddon, Template
from trustygen.errors import InputError, collecting
from trustygen.findings import Code, Finding, Origin

EMPTY_ADDON = Code(
    "empty-addon",
    cause="An add-on's source holds no object, as after a failed download. Pruning would delete all that it held.",
    cure="Put its content back, or take it out of `addons`. A template may leave objects out with {% if %}.",
)
HOOK_LEFT_OUT = Code(
    "hook-left-out",
    cause="An add-on holds a Helm hook for a delete, a rollback or a test. Applied as an object it would run at once, "
    "so it is left out.",
    cure="List the chart itself with `chart`, or delete the object from the file.",
)

_DIGEST_OF_NOTHING = f"sha256:{hashlib.sha256().hexdigest()}"
_BUILT_IN_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
_PLACEHOLDER = "e30="  # {}, which every type of Secret takes


def plan_addons(
    cluster: Cluster, variables: Mapping[str, Any], problems: list[Finding]
) -> list[tuple[Addon, File | None]]:
    """The user's add-ons, each with its file in the release. Failures are added to `problems`."""
    planned: list[tuple[Addon, File | None]] = []
    for number, entry in enumerate(cluster.addons, 1):
        with collecting(problems):
            earlier = [data for addon, _ in planned for _, _, data in addon.objects()]
            addon, content = _read(cluster, entry, variables, earlier, problems)
            addon = replace(addon, namespace=entry.namespace, origin=entry.origin)
            if content is None:
                planned.append((addon, None))
            elif addon.documents:
                stem = file_name(entry.name).rpartition(".")[0] if isinstance(entry, Template) else addon.name
                path = f"{layout.ADDONS}/user-{number:03}-{re.sub(r'[^A-Za-z0-9._-]', '_', stem)[:200]}.yaml"
                planned.append((replace(addon, path=path), File(path, content, origin=entry.origin or Origin(stem))))
    addons = _in_namespaces([addon for addon, _ in planned])
    return [(addon, file) for addon, (_, file) in zip(addons, planned, strict=True)]


def _read(
    cluster: Cluster, entry: AddonEntry, variables: Mapping[str, Any], earlier: Sequence[Any], problems: list[Finding]
) -> tuple[Addon, bytes | None]:
    if isinstance(entry, Chart | SecretAddon) and not cluster.kubernetes.is_modern:
        message = f"Kubernetes {cluster.kubernetes.series} is too old for an add-on with chart or secret"
        raise InputError(BAD_VALUE.error(message, entry.origin, "list plain files"))
    if isinstance(entry, RemoteAddon):
        if entry.digest == _DIGEST_OF_NOTHING:
            problems.append(EMPTY_ADDON.error("this sha256 is that of an empty file", entry.origin))
        name = posixpath.basename(urlsplit(entry.url).path.rstrip("/")) or "addon"
        return Addon(name, user=True, url=entry.url, digest=entry.digest), None
    if isinstance(entry, SecretAddon):
        data = dict.fromkeys(entry.keys, _PLACEHOLDER)
        part = _made(
            {"kind": "Secret", "metadata": {"name": entry.name}, "type": entry.type, "data": data}, entry.origin
        )
        addon = Addon(f"secret/{entry.name}", True, documents=cached_documents(part), secret_keys=entry.keys)
        return addon, part.text.encode()
    if isinstance(entry, Template):
        parts, fetched, name = [render_template(entry, variables)], None, _name_of(entry)
    elif isinstance(entry, Kustomization):
        (parts, fetched), name = render_kustomization(cluster, entry), entry.folder.resolve().name
    else:
        (parts, fetched), name = render_chart(cluster, entry, variables, earlier), entry.name

    documents = [document for part in parts for document in cached_documents(part)]
    objects = [(document, path, data) for document in documents for path, data in objects_in(document.data)]
    if not objects and not isinstance(entry, Chart) and not (isinstance(entry, Template) and _has_jinja_code(entry)):
        message = f"the add-on {entry.name if isinstance(entry, Template) else name} holds no object"
        raise InputError(EMPTY_ADDON.error(message, entry.origin, EMPTY_ADDON.cure))
    left_out = [_left_out(*each) for each in objects if never_runs(each[2])]
    problems += left_out
    kept = tuple(document for document in documents if not never_runs(document.data))
    addon = Addon(name, True, documents=kept, fetched=fetched, is_chart=isinstance(entry, Chart))
    if isinstance(entry, Template) and entry.verbatim is not None and not left_out:
        return addon, entry.verbatim
    return addon, "".join(map(without_idle_hooks, parts)).encode()


def _left_out(document: Document, path: KeyPath, data: Any) -> Finding:
    subject = f"{data.get('kind')} {value_at(data, 'metadata', 'name')}"
    message = f"{subject} is a {hook_events(data)} hook of Helm, so it is left out"
    return HOOK_LEFT_OUT.warning(message, document.origin(*path, "metadata", "annotations", HOOK), HOOK_LEFT_OUT.cure)


def _made(fields: Mapping[str, Any], origin: Origin | None) -> Rendered:
    """An object of the core group that an entry stands for."""
    text = json_text({"apiVersion": "v1", **fields})
    return Rendered("addons", text, text, entry=origin)


def _in_namespaces(addons: Sequence[Addon]) -> Iterator[Addon]:
    """Write an entry's namespace into its documents, and add the Namespace that the master will make."""
    objects = [data for addon in addons for _, _, data in addon.objects()]
    cluster_wide = cluster_wide_kinds(objects)
    declared = (value_at(data, "metadata", "name") for data in objects if value_at(data, "kind") == "Namespace")
    existing = {*_BUILT_IN_NAMESPACES, *map(str, declared)}

    def placed(data: Any, namespace: str) -> Any:
        if [path for path, _ in objects_in(data)] != [()]:
            return {**data, "items": [placed(item, namespace) for item in data["items"]]}
        metadata, kind = value_at(data, "metadata"), (str(value_at(data, "apiVersion")), str(value_at(data, "kind")))
        if not isinstance(metadata, dict):
            return data
        if kind in cluster_wide:
            return {**data, "metadata": {key: value for key, value in metadata.items() if key != "namespace"}}
        return {**data, "metadata": {**metadata, "namespace": metadata.get("namespace") or namespace}}

    for addon in addons:
        if addon.namespace:
            documents = tuple(replace(each, data=placed(each.data, addon.namespace)) for each in addon.documents)
            if addon.namespace not in existing:
                existing.add(addon.namespace)
                made = _made({"kind": "Namespace", "metadata": {"name": addon.namespace}}, addon.origin)
                documents = (*cached_documents(made), *documents)
            addon = replace(addon, documents=documents)
        yield addon


def _has_jinja_code(template: Template) -> bool:
    """Whether it has Jinja code, outside comments, that could yield objects with other values."""
    code = re.sub(r"(?s:\{#.*?#\})|(?m:^[ \t]*#.*)", "", template.text)
    return template.verbatim is None and ("{%" in code or "{{" in code)


def _name_of(addon: Template) -> str:
    path = PurePath(addon.name)
    return (PurePath(addon.folder.name) / path.relative_to(addon.folder)).as_posix() if addon.folder else path.name
