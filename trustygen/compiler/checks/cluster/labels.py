"""Checks the labels and taints with which kubelet registers its node. A bad one ends kubelet, or keeps it out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from trustygen.compiler.layout import POOL_LABEL
from trustygen.compiler.spec.formats import TAINT_EFFECTS
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.source import quoted
from trustygen.findings import Code, Finding, Origin, did_you_mean

BAD_LABEL = Code(
    "bad-label",
    cause="A node label's key or value is malformed.",
    cure="A key is NAME or DOMAIN/NAME. A name or value has up to 63 letters, digits, `-`, `_` and `.`, "
    "with a letter or digit at each end.",
)
RESERVED_LABEL = Code(
    "reserved-label",
    cause="kubelet exits when told to set a label under kubernetes.io or k8s.io that is outside its allow-list. "
    f"{POOL_LABEL} is set by trustygen.",
    cure="Use a domain of your own or node.kubernetes.io/, or set the label with kubectl once the node has joined.",
)
BAD_TAINT = Code(
    "bad-taint",
    cause="A taint is malformed, or a pool has the same key and effect twice.",
    cure="Write KEY=VALUE:EFFECT or KEY:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute.",
)

_KUBERNETES_DOMAINS = (".kubernetes.io", ".k8s.io")
_KUBELET_DOMAINS = (".kubelet.kubernetes.io", ".node.kubernetes.io")
_KUBELET_LABELS = {
    *(f"kubernetes.io/{name}" for name in ("hostname", "os", "arch")),
    *(f"beta.kubernetes.io/{name}" for name in ("os", "arch", "instance-type")),
    *(
        f"{domain}.kubernetes.io/{name}"
        for domain in ("topology", "failure-domain.beta")
        for name in ("zone", "region")
    ),
}
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DOMAIN_PART = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_NAME_RULE = "use up to 63 letters, digits, -, _ and ., with a letter or digit at each end"


def check_labels_and_taints(cluster: Cluster) -> Iterator[Finding]:
    for name, pool in cluster.pools.items():
        for key, value in pool.labels.items():
            yield from _label(cluster, key, value, cluster.origin("pools", name, "labels", key))
        yield from _taints((text, cluster.origin("pools", name, "taints", i)) for i, text in enumerate(pool.taints))


def check_kubelet_flags(cluster: Cluster) -> Iterator[Finding]:
    labels, origin = _kubelet_list(cluster, "node-labels")
    for label in labels:
        key, equals, value = label.partition("=")
        if equals:
            yield from _label(cluster, key.strip(), value.strip(), origin)
        else:
            yield BAD_LABEL.error(f"the label {quoted(label)} has no =", origin, "write KEY=VALUE")
    taints, origin = _kubelet_list(cluster, "register-with-taints")
    yield from _taints((text, origin) for text in taints)


def _kubelet_list(cluster: Cluster, flag: str) -> tuple[list[str], Origin | None]:
    repeats = cluster.components["kubelet"].flags.get(flag, ())
    items = [item for text in repeats for item in text.split(",") if item]
    return items, cluster.origin("components", "kubelet", "flags", flag)


def _label(cluster: Cluster, key: str, value: str, origin: Origin | None) -> Iterator[Finding]:
    if hint := _key_problem(key):
        yield BAD_LABEL.error(f"the label key {quoted(key)} is malformed", origin, hint)
    elif key == POOL_LABEL:
        yield RESERVED_LABEL.error(f"the label {key} is ours: it holds the pool's name", origin, "delete it")
    elif cluster.kubernetes.restricts_node_labels and not _kubelet_may_set(key):
        hint = (
            f"use node.kubernetes.io/{key.rpartition('/')[2]} or a domain of your own, "
            "or set it with kubectl label once the node has joined"
        )
        yield RESERVED_LABEL.error(f"kubelet may not set the label {key}, and exits when told to", origin, hint)
    if value and not _NAME.fullmatch(value):
        yield BAD_LABEL.error(f"the value {quoted(value)} of the label {quoted(key)} is malformed", origin, _NAME_RULE)


def _key_problem(key: str) -> str | None:
    domain, slash, name = key.rpartition("/")
    if slash and (len(domain) > 253 or not all(_DOMAIN_PART.fullmatch(part) for part in domain.split("."))):
        return "write NAME or DOMAIN/NAME, where the domain is a DNS name in lower case"
    return None if _NAME.fullmatch(name) else _NAME_RULE


def _kubelet_may_set(key: str) -> bool:
    domain = "." + key.rpartition("/")[0]
    return not domain.endswith(_KUBERNETES_DOMAINS) or domain.endswith(_KUBELET_DOMAINS) or key in _KUBELET_LABELS


def _taints(taints: Iterable[tuple[str, Origin | None]]) -> Iterator[Finding]:
    seen = set()
    for text, origin in taints:
        pair, _, effect = text.partition(":")
        key, _, value = pair.partition("=")
        hint: str | None
        if effect not in TAINT_EFFECTS:
            problem = f"has the unknown effect {quoted(effect)}" if effect else "has no effect"
            hint = did_you_mean(effect[:100], TAINT_EFFECTS) or f"end it with :{', :'.join(TAINT_EFFECTS)}"
        elif hint := _key_problem(key):
            problem = "has a malformed key"
        elif value and not _NAME.fullmatch(value):
            problem, hint = "has a malformed value", _NAME_RULE
        elif (key, effect) in seen:
            problem, hint = "repeats an earlier one's key and effect, so the API refuses the node", "delete one"
        else:
            seen.add((key, effect))
            continue
        yield BAD_TAINT.error(f"the taint {quoted(text)} {problem}", origin, hint)
