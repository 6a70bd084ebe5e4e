"""The spec as it applies to one step: at the step's version, and without the settings that only later ones take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from trustygen.cluster.upgrade.route import Step, pool_version
from trustygen.compiler.downloads import KUBERNETES_IMAGES, image_for
from trustygen.compiler.known_bad import etcd_version, ordinal
from trustygen.compiler.nested import KeyPath, dotted
from trustygen.compiler.spec.model import Cluster, Component
from trustygen.compiler.spec.workloads import Template
from trustygen.findings import Finding, Origin

# With `authorization-mode: null` and no file in its place, the API server would allow everything.
_GO_TOGETHER = {"authorization-config": "authorization-mode"}
_PLUGIN_LISTS = ("enable-admission-plugins", "disable-admission-plugins")


@dataclass(frozen=True)
class Postponed:
    """A setting that a step does without."""

    name: str
    origin: Origin | None
    leave_out: Callable[[Cluster], Cluster]
    is_addon: bool = False


def at_step(spec: Cluster, step: Step, running_etcd: str | None) -> Cluster:
    """The spec at the step's version, with the pins in place of the programs that it names for its own."""
    version = step.version
    components = {
        name: replace(component, image=None) if name in KUBERNETES_IMAGES else component
        for name, component in spec.components.items()
    }
    components["etcd"] = replace(components["etcd"], image=_etcd_image(spec, step, running_etcd))
    pools = {}
    for name, pool in spec.pools.items():
        own = pool_version(spec, name, version)
        changed = {
            key: replace(component, image=None) if key in KUBERNETES_IMAGES and own != pool.kubernetes else component
            for key, component in pool.components.items()
        }
        pools[name] = replace(pool, kubernetes=None if own == version else own, components=changed)
    artifacts = replace(spec.artifacts, kubernetes=None)
    return replace(spec, kubernetes=version, components=components, pools=pools, artifacts=artifacts)


def _etcd_image(spec: Cluster, step: Step, running: str | None) -> str | None:
    """The spec's etcd once the step's pin or the running one has reached its series, and never an older series."""

    def series(image: str | None) -> tuple[int, ...]:
        version = etcd_version(image or "")
        return ordinal(version)[:2] if version else ()

    own, pinned = spec.components["etcd"].image, series(image_for("etcd", step.version))
    if own and series(own) <= max(pinned, series(running)):
        return own
    return running if series(running) > pinned else None


def blamed_by(cluster: Cluster, findings: Iterable[Finding]) -> list[Postponed]:
    """The settings at which these findings point."""
    found: dict[tuple[str, Origin | None], Postponed] = {}
    for finding in findings:
        for setting in (*_of_components(cluster, finding), *_of_workloads(cluster, finding)):
            found[setting.name, setting.origin] = setting
    return list(found.values())


def _of_components(cluster: Cluster, finding: Finding) -> Iterator[Postponed]:
    sections = {"": cluster.components, **{name: pool.components for name, pool in cluster.pools.items()}}
    for pool, components in sections.items():
        for name, component in components.items():
            at = (*(("pools", pool) if pool else ()), "components", name)
            for path in _paths(component):
                origin = cluster.origin(*at, *path) or cluster.origin("components", name, *path)
                if origin is None or origin != finding.origin:
                    continue
                plugin = _plugin_named(component, path, finding)
                label = dotted((name, *path)) + (f" {plugin}" if plugin else "")
                change = partial(_without_plugin, path[1], plugin) if plugin else partial(_without, path)
                yield Postponed(label, origin, partial(_with_component, name, path, origin, change))


def _paths(component: Component) -> Iterator[KeyPath]:
    def below(value: Any, path: KeyPath) -> Iterator[KeyPath]:
        for key, inner in value.items() if isinstance(value, Mapping) else ():
            yield from ((*path, key), *below(inner, (*path, key)))

    for section in ("flags", "feature_gates", "config"):
        yield from below(getattr(component, section), (section,))


def _plugin_named(component: Component, path: KeyPath, finding: Finding) -> str | None:
    """Of a list of admission plugins, only the unknown one waits: the others guard the cluster meanwhile."""
    if path[0] != "flags" or path[1] not in _PLUGIN_LISTS:
        return None
    plugins = ",".join(component.flags[str(path[1])]).split(",")
    return next((plugin for plugin in plugins if plugin in finding.message.split()), None)


def _with_component(
    name: str, path: KeyPath, origin: Origin, change: Callable[[Component], Component], cluster: Cluster
) -> Cluster:
    """Change the component wherever that line of the spec is in force: a pool has the cluster's beneath its own."""
    shared = cluster.origin("components", name, *path)

    def changed(components: Mapping[str, Component], own: Origin | None) -> Mapping[str, Component]:
        applies = name in components and (own or shared) == origin
        return {**components, name: change(components[name])} if applies else components

    pools = {
        key: replace(pool, components=changed(pool.components, cluster.origin("pools", key, "components", name, *path)))
        for key, pool in cluster.pools.items()
    }
    return replace(cluster, components=changed(cluster.components, None), pools=pools)


def _without(path: KeyPath, component: Component) -> Component:
    def pruned(value: Any, keys: KeyPath) -> Any:
        if not isinstance(value, Mapping):
            return value
        kept = {key: inner for key, inner in value.items() if (key,) != keys}
        return {key: pruned(inner, keys[1:]) if key == keys[0] else inner for key, inner in kept.items()}

    section = pruned(getattr(component, str(path[0])), path[1:])
    if path[0] == "flags" and path[1] in _GO_TOGETHER:
        section = pruned(section, (_GO_TOGETHER[str(path[1])],))
    return replace(component, **{str(path[0]): section})


def _without_plugin(flag: str | int, plugin: str, component: Component) -> Component:
    others = [name for name in ",".join(component.flags.get(str(flag), ())).split(",") if name not in ("", plugin)]
    if not others:
        return _without(("flags", flag), component)
    return replace(component, flags={**component.flags, str(flag): (",".join(others),)})


def _of_workloads(cluster: Cluster, finding: Finding) -> Iterator[Postponed]:
    if (origin := finding.origin) is None:
        return
    for section in ("addons", "pods"):
        for entry in getattr(cluster, section):
            source = entry if isinstance(entry, Template) else getattr(entry, "values", None)
            file = source.name if isinstance(source, Template) else None
            # The files of a folder share their entry's place.
            if origin.file == file or (origin == entry.origin and not isinstance(entry, Template)):
                name = f"the {section[:-1].replace('addon', 'add-on')} {getattr(entry, 'name', None) or origin}"
                yield Postponed(name, entry.origin, partial(_without_entry, section, entry), section == "addons")


def _without_entry(section: str, entry: object, cluster: Cluster) -> Cluster:
    if section == "pods":
        return replace(cluster, pods=tuple(pod for pod in cluster.pods if pod is not entry))
    # An earlier release of it may be running, which pruning would delete.
    return replace(cluster, addons=tuple(addon for addon in cluster.addons if addon is not entry), prune_addons=False)
