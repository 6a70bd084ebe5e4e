"""Says in which version a missing name was added or removed, and why."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from trustygen.compiler.flagtables.catalog import Catalog
from trustygen.compiler.flagtables.table import KUBERNETES_COMPONENTS, LOCKED_ON, Kind, Table
from trustygen.compiler.known_bad import ordinal
from trustygen.findings import nearest


class Absence(NamedTuple):
    certain: bool
    hint: str | None


def spelt(kind: Kind, name: str) -> str:
    return f"--{name}" if kind == "flag" and not name.startswith("-") else name


@lru_cache(maxsize=256)
def explain_absence(catalog: Catalog, table: Table, kind: Kind, name: str) -> Absence:
    if kind == "flag" and name.startswith("-"):
        return Absence(True, f"one dash starts a list of one-letter flags; write -{name}")
    if kind == "flag" and (other_spelling := name.replace("-", "_")) in table.flags:
        return Absence(True, f"this version spells it --{other_spelling}")
    history = catalog.history(table.component)
    now = ordinal(table.series)
    holders = [version for version, other in history.items() if name in other.names(kind) and name not in other.unsure]
    if earlier := [version for version in holders if version < now]:
        last = earlier[-1]
        gone = next(version for version, other in history.items() if version > last and name not in other.names(kind))
        return Absence(True, _removal(table, kind, name, _between(last, gone), history[last]))
    if holders:
        first = holders[0]
        without = max(
            version for version, other in history.items() if version < first and name not in other.names(kind)
        )
        return Absence(True, f"it was added {_between(without, first)}")
    if removal := removal_without_table(table.component, table.series, name):
        return Absence(True, removal)
    if advice := _note_on(table.component, name).advice:
        return Absence(table.complete, advice)
    return Absence(table.complete, _guess(catalog, table, kind, name))


def removal_without_table(component: str, series: str, name: str) -> str | None:
    note = _note_on(component, name)
    if note.removed is None or ordinal(series) < ordinal(note.removed):
        return None
    return f"it was removed in {note.removed}; {note.advice or 'delete the line'}"


def _between(before: tuple[int, ...], by: tuple[int, ...]) -> str:
    """The version, or range of versions, of a change made after `before` and no later than `by`."""
    earliest, latest = f"{before[0]}.{before[1] + 1}", f"{by[0]}.{by[1]}"
    return f"in {latest}" if earliest == latest else f"between {earliest} and {latest}"


def _removal(table: Table, kind: Kind, name: str, when: str, last: Table) -> str:
    note = _note_on(table.component, name)
    successors = [*last.deprecated.get(name, ()), name.removeprefix("experimental-")]
    if kind == "flag" and (usable := [f"--{other}" for other in dict.fromkeys(successors) if other in table.flags]):
        advice = f"use {' or '.join(usable)}"
    elif kind == "feature gate" and last.gates[name] == LOCKED_ON:
        advice = "the feature is always on, so delete the line"
    else:
        advice = "delete it" if kind == "admission plugin" else "delete the line"
    reason = f", {note.reason}" if note.reason and kind == "flag" else ""
    return f"it was removed {when}{reason}; {note.advice if note.advice and kind != 'feature gate' else advice}"


def _guess(catalog: Catalog, table: Table, kind: Kind, name: str) -> str | None:
    if table.component in KUBERNETES_COMPONENTS:
        others = (catalog.table(component, table.series) for component in KUBERNETES_COMPONENTS)
        if owners := [other.component for other in others if other and name in other.names(kind)]:
            return f"it belongs to {' and '.join(owners)}"
    similar = nearest(name, table.names(kind))
    return f"did you mean {spelt(kind, similar)}?" if similar else None


class Note(NamedTuple):
    """What the tables do not show about a removed flag or admission plugin."""

    removed: str | None = None  # the first version without it
    reason: str | None = None  # follows "it was removed in 1.N, "
    advice: str | None = None


def _all(names: str, note: Note) -> dict[str, Note]:
    return dict.fromkeys(names.split(), note)


def _use(flag: str) -> Note:
    return Note(advice=f"use --{flag}")


_EVERYWHERE = {
    **_all(
        "add-dir-header alsologtostderr log-backtrace-at log-dir log-file log-file-max-size logtostderr one-output "
        "skip-headers skip-log-headers stderrthreshold",
        Note(reason="with the other flags for log files", advice="delete the line: logs go to stderr"),
    ),
}
_INSECURE_PORT = {
    "port": Note(reason="with plain HTTP", advice="delete the line, or use --secure-port"),
    "address": Note(reason="with plain HTTP", advice="delete the line, or use --bind-address"),
}
_BY_COMPONENT = {
    "kubelet": {
        "nosystemd": Note("1.2"),
        "babysit-daemons": Note("1.7"),
        "api-servers": _use("kubeconfig"),
        "require-kubeconfig": Note(advice="delete the line: --kubeconfig is enough"),
        "experimental-bootstrap-kubeconfig": _use("bootstrap-kubeconfig"),
        "experimental-kernel-memcg-notification": _use("kernel-memcg-notification"),
        "experimental-allowed-unsafe-sysctls": _use("allowed-unsafe-sysctls"),
        "allow-privileged": Note(advice="delete the line: kubelet always allows privileged pods"),
        "container-runtime": Note(advice="delete the line: --container-runtime-endpoint is enough"),
        "pod-infra-container-image": Note(advice="delete the line: containerd's sandbox_image names that image"),
        "docker-endpoint": Note(reason="with dockershim", advice="use --container-runtime-endpoint"),
        **_all(
            "network-plugin network-plugin-mtu cni-bin-dir cni-conf-dir cni-cache-dir image-pull-progress-deadline "
            "experimental-dockershim-root-directory",
            Note(reason="with dockershim"),
        ),
    },
    "kube-apiserver": {
        **_INSECURE_PORT,
        "insecure-port": _INSECURE_PORT["port"],
        "insecure-bind-address": _INSECURE_PORT["address"],
        "experimental-encryption-provider-config": _use("encryption-provider-config"),
        "service-account-api-audiences": _use("api-audiences"),
        "basic-auth-file": Note(advice="use client certificates, or --token-auth-file"),
        "PodSecurityPolicy": Note(advice="use PodSecurity"),
        "SecurityContextDeny": Note(advice="use PodSecurity"),
    },
    "kube-controller-manager": {
        **_INSECURE_PORT,
        "experimental-cluster-signing-duration": _use("cluster-signing-duration"),
        "pod-eviction-timeout": Note(advice="use kube-apiserver's --default-unreachable-toleration-seconds"),
    },
    "kube-scheduler": {
        **_INSECURE_PORT,
        **_all("policy-config-file policy-configmap algorithm-provider", _use("config")),
    },
    "kube-proxy": {"conntrack-max": _use("conntrack-max-per-core")},
}


def _note_on(component: str, name: str) -> Note:
    return _BY_COMPONENT.get(component, {}).get(name) or _EVERYWHERE.get(name) or Note()
