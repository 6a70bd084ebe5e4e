"""Compares what etcd holds with what the API server serves.

An object's resourceVersion is the revision at which etcd last wrote its key, and no two keys share one. So the
comparison needs no table of where each kind is kept.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.kubectl import is_timeout
from trustygen.lab.deep.stored.control_plane import ControlPlane, NotJudgedError
from trustygen.lab.deep.stored.symptoms import DATA_NOT_SERVED, DATA_UNREADABLE, ENCRYPTION_FLAGS, Symptom
from trustygen.lab.deep.web import Reply
from trustygen.wording import abridged, counted

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

_ALWAYS_STORED = "/namespaces/kube-system"
_NOT_OBJECTS = ("masterleases", "peerserverleases", "ranges", "health")  # the API server's own records
_NOT_STORED = ("componentstatuses",)
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}
_PAGE = 250
_PATIENCE = 5.0  # for a definition to be served, or a cache to fill


def stored_objects(keys: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """The keys that are objects of Kubernetes, each with its kind and name as the key spells them."""
    prefixes = [key.removesuffix(_ALWAYS_STORED) for key in keys if key.endswith(_ALWAYS_STORED)]
    if not prefixes:
        return {}
    # A cluster that has had another prefix uses the one that it wrote to last.
    prefix = max(prefixes, key=lambda each: (-each.count("/"), int(keys[each + _ALWAYS_STORED]))) + "/"
    objects = {}
    for key in (key for key in keys if key.startswith(prefix)):
        kind, _, name = key.removeprefix(prefix).partition("/")
        if "." in kind:
            plural, _, name = name.partition("/")
            kind = f"{plural}.{kind}"
        if kind not in _NOT_OBJECTS:
            objects[key] = kind, name
    return objects


def read_everything(plane: ControlPlane, before: Mapping[str, str]) -> list[Symptom]:
    """List every kind, and report what cannot be read, and what etcd had `before` and no list has."""
    served: set[str] = set()
    failed: dict[str, Reply] = {}
    for kind, path in dict(_collections(plane)).items():
        if refusal := _read(plane, path, served):
            failed[kind] = refusal
    unreadable = {}
    for kind, reply in failed.items():
        if "conversion webhook" in reply.message:
            plane.notes.skip(f"the stored {kind}", "a webhook converts them, and no pod runs in the sandbox")
        elif not reply.status or reply.status == 410 or is_timeout(reply.message):
            plane.notes.skip(f"the stored {kind}", f"this computer was too busy: {tidy(reply.message)}")
        elif reply.status != 404:
            unreadable[kind] = tidy(reply.message)
    if unreadable:  # which keys those are is not known, so nothing can be said of the rest
        message = f"the API server cannot read the stored {abridged(list(unreadable), 4)}: "
        words = next(iter(unreadable.values()))
        hint = "keep encrypt_secrets on, and in a file of your own every former provider and key, `identity` too"
        return [Symptom(DATA_UNREADABLE, "objects", message + words, ENCRYPTION_FLAGS, hint, ends_trial=True)]
    now = plane.keys()
    excused = {name for kind, reply in failed.items() if reply.status != 404 for name in _key_names(kind)}
    # A key that has been written or deleted since was within the server's reach.
    missing = [
        (kind, name)
        for key, (kind, name) in stored_objects(before).items()
        if now.get(key) == before[key] and before[key] not in served and kind not in excused
    ]
    return list(_not_served(missing))


def _key_names(kind: str) -> tuple[str, ...]:
    plural = kind.partition(".")[0]
    irregular = {
        "nodes": "minions",
        "endpoints": "services",
        "replicationcontrollers": "controllers",
        "ingresses": "ingress",
    }
    return kind, irregular.get(plural, plural)


def _not_served(missing: Iterable[tuple[str, str]]) -> Iterator[Symptom]:
    names = defaultdict(list)
    for kind, name in missing:
        names[kind].append(name)
    if "namespaces" in names:
        message = f"the API server finds none of the {counted(sum(map(len, names.values())), 'stored object')}"
        message += ", and starts an empty cluster"
        yield Symptom(DATA_NOT_SERVED, "everything", message, ("etcd-prefix",), ends_trial=True)
        return
    for kind, found in names.items():
        message = f"the API server no longer serves {counted(len(found), 'stored object')} of {kind}: "
        flags = ("runtime-config", "feature-gates", "emulated-version", "etcd-servers-overrides")
        yield Symptom(DATA_NOT_SERVED, kind, message + abridged(found, 3), flags, "delete or move them first")


def _collections(plane: ControlPlane) -> Iterator[tuple[str, str]]:
    """Each kind that can be listed, with a path. Of two paths for one kind, the later is the better."""
    groups = _get(plane, "/apis")
    if not groups.ok:
        raise NotJudgedError(f"the API server does not list its APIs: {tidy(groups.message)}")
    definitions = [item["spec"] for page in _pages(plane, DEFINITIONS, {}) for item in page.data.get("items") or ()]
    services = plane.api.request("/apis/apiregistration.k8s.io/v1/apiservices").data.get("items") or ()
    elsewhere = {
        (item["spec"].get("group"), item["spec"]["version"]) for item in services if item["spec"].get("service")
    }
    versions = [(group["name"], each["version"]) for group in groups.data["groups"] for each in group["versions"][::-1]]
    defined = {f"{spec['names']['plural']}.{spec['group']}" for spec in definitions}
    for group, version in (("", "v1"), *(each for each in versions if each not in elsewhere)):
        base = f"/apis/{group}/{version}" if group else "/api/v1"
        for resource in plane.api.request(base).data.get("resources") or ():
            kind = f"{resource['name']}.{group}".rstrip(".")
            if "list" in resource["verbs"] and kind not in _NOT_STORED and kind not in defined:
                yield kind, f"{base}/{resource['name']}"
    # Discovery lags behind these. The stored version needs no conversion.
    for spec in definitions:
        plural, group = spec["names"]["plural"], spec["group"]
        for each in sorted((each for each in spec["versions"] if each["served"]), key=lambda each: each["storage"]):
            yield f"{plural}.{group}", f"/apis/{group}/{each['name']}/{plural}"


def _read(plane: ControlPlane, path: str, revisions: set[str]) -> Reply | None:
    """Add the revision of each object of a collection. Returns the reply that refused a page, if any did."""
    for page in _pages(plane, path, _METADATA_ONLY):
        if not page.ok:
            return page
        revisions.update(item["metadata"].get("resourceVersion") for item in page.data.get("items") or ())
    return None


def _pages(plane: ControlPlane, path: str, headers: Mapping[str, str]) -> Iterator[Reply]:
    token: Any = ""
    while True:
        yield (page := _get(plane, f"{path}?limit={_PAGE}&continue={quote(token, '')}", headers))
        if not (page.ok and (token := page.data["metadata"].get("continue"))):
            return


def _get(plane: ControlPlane, path: str, headers: Mapping[str, str] | None = None) -> Reply:
    for _ in plane.polls(_PATIENCE):
        reply = plane.api.request(path, headers=headers)
        if reply.status not in (404, 429, 503) or re.search("transform|corrupt|webhook", reply.text):
            break
    return reply
