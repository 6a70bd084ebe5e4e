"""The components that a plan runs, each with its rendered settings and the place where each was written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.flagtables.catalog import Catalog, catalog_for
from trustygen.compiler.flagtables.commandline import Word, find_components, read_arguments
from trustygen.compiler.flagtables.table import Table
from trustygen.compiler.nested import KeyPath, list_at, value_at
from trustygen.compiler.plan.defaults import DEFAULT_FLAGS
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.model import Plan, Pod
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Origin

Author = Literal["spec", "template", "trustygen"]


class Setting(NamedTuple):
    """One flag on a command line."""

    name: str | None  # None: a word that belongs to no flag
    value: str | None
    author: Author
    origin: Callable[[], Origin | None]  # called only for a finding

    @property
    def literal(self) -> str | None:
        """The value, unless a shell or kubelet has yet to expand a part of it."""
        expands = self.author != "spec" and re.search(r"[$`]", self.value or "")
        return None if expands else self.value


@dataclass(frozen=True)
class Program:
    cluster: Cluster
    catalog: Catalog
    component: str
    series: str
    patch: int
    table: Table | None
    settings: Sequence[Setting]
    follows_spec: bool  # it is the one that `components` describes, not a pod of the user's own
    config: Mapping[str, Any] = field(default_factory=dict)
    mounts: tuple[str, ...] | None = None  # None: it sees the machine's files

    def __str__(self) -> str:
        return f"{self.component} {self.series}"

    def named(self, *names: str) -> list[Setting]:
        return [setting for setting in self.settings if setting.name in names]

    def config_origin(self, *path: str | int) -> Origin | None:
        return config_origin(self.cluster, self.component, *path)


def flag_origin(cluster: Cluster, component: str, flag: str) -> Origin | None:
    return cluster.origin("components", component, "flags", flag)


def config_origin(cluster: Cluster, component: str, *path: str | int) -> Origin | None:
    """Where the user wrote this key of the configuration file, or the nearest key above it."""
    value: Any = cluster.components[component].config
    for step in path:
        if not (step in value if isinstance(value, Mapping) else isinstance(value, list | tuple)):
            return None
        value = value[step]
    places = (cluster.origin("components", component, "config", *path[:end]) for end in range(len(path), -1, -1))
    return next(filter(None, places), None)


def programs_of(cluster: Cluster, plan: Plan) -> Iterator[Program]:
    catalog, version = catalog_for(cluster.folder), cluster.kubernetes
    kubelet, users = plan.daemons["kubelet"], cluster.components["kubelet"].flags
    settings = [
        Setting(name, value, "spec" if name in users else "trustygen", partial(flag_origin, cluster, "kubelet", name))
        for name, values in kubelet.flags.items()
        for value in values
    ]
    table = catalog.table("kubelet", version.series)
    yield Program(cluster, catalog, "kubelet", version.series, version.patch, table, settings, True, kubelet.config)
    for pod in plan.pods:
        for group in ("initContainers", "containers"):
            for index, container in enumerate(list_at(pod.document.data, "spec", group)):
                yield from _container_programs(cluster, catalog, plan, pod, ("spec", group, index), container)


def _container_programs(
    cluster: Cluster, catalog: Catalog, plan: Plan, pod: Pod, path: KeyPath, container: Any
) -> Iterator[Program]:
    items = [(key, index, item) for key in ("command", "args") for index, item in enumerate(list_at(container, key))]
    words = [Word(str(item), position) for position, (_, _, item) in enumerate(items)]
    for component, arguments in find_components(words):
        version = _version(cluster, component, str(container.get("image")))
        if version is None:
            continue
        table = catalog.table(component, version[0])
        follows_spec = pod.component == component
        users = cluster.components[component].flags if follows_spec else {}
        ours = {default.flag for default in DEFAULT_FLAGS[component]} if follows_spec else set()
        settings = []
        flags, exact = (table.flags, table.exact_spelling) if table else ({}, False)
        for name, value, word in read_arguments(arguments, flags, pflag=component != "etcd", exact_spelling=exact):
            if (key := (name or "").replace("_", "-")) in users:
                settings.append(Setting(name, value, "spec", partial(flag_origin, cluster, component, key)))
                continue
            built_in = follows_spec and (cluster.manifests is None or name in ours)
            place = partial(
                _word_origin, pod.document, (*path, *items[word.item][:2]), word.text, words[word.item].text
            )
            settings.append(Setting(name, value, "trustygen" if built_in else "template", place))
        config = _kube_proxy_config(cluster, plan) if follows_spec and component == "kube-proxy" else {}
        mounts = tuple(str(value_at(mount, "mountPath")) for mount in list_at(container, "volumeMounts"))
        yield Program(cluster, catalog, component, *version, table, settings, follows_spec, config, mounts)


def _version(cluster: Cluster, component: str, image: str) -> tuple[str, int] | None:
    """The series and patch in the image's tag, else the cluster's. None for an etcd whose tag is no version."""
    pattern = r":v?([23]\.[0-9]{1,2})\.([0-9]{1,3})\b" if component == "etcd" else r":v(1\.[0-9]{1,2})\.([0-9]{1,3})\b"
    if match := re.search(pattern, image.rpartition("/")[2]):
        return match[1], int(match[2])
    return None if component == "etcd" else (cluster.kubernetes.series, cluster.kubernetes.patch)


def _word_origin(document: Document, path: KeyPath, word: str, item: str) -> Origin:
    """The place of one word of a command, which may be a script of many lines."""
    origin = document.origin(*path)
    if word == item:
        return origin
    rendered, start = document.rendered, word.partition("=")[0]
    places = [
        rendered.origin(number, match.start() + 1, len(start))
        for number, line in enumerate(rendered.text.split("\n"), 1)
        if (match := re.search(rf"(?<![\w-]){re.escape(start)}(?![\w-])", line))
    ]
    return next((place for place in places if (place.line or 0) >= (origin.line or 0)), origin)


def _kube_proxy_config(cluster: Cluster, plan: Plan) -> Mapping[str, Any]:
    if not cluster.components["kube-proxy"].config:
        return {}
    return plan.configs.get(layout.KUBE_PROXY_CONFIG, {})
