"""Kubernetes' rules for the smaller parts of a pod: probes, tolerations, references to fields, and images."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trustygen.compiler.checks.pods.fields import dotted
from trustygen.compiler.checks.pods.rules import Object, Violation, containers_of, each, need, one_of
from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.formats import TAINT_EFFECTS
from trustygen.findings import did_you_mean

_ENV_FIELDS = (
    *("metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs", "spec.host"),
)


def detail_violations(spec: Object) -> Iterator[Violation]:
    """Validate the DNS policy, tolerations and containers of a pod spec that FieldReader has typed."""
    if spec.get("dnsPolicy") == "None" and not spec.get("dnsConfig", {}).get("nameservers"):
        yield Violation(("spec", "dnsPolicy"), "dnsPolicy: None needs dnsConfig.nameservers")
    for path, toleration in each(spec, ("spec",), "tolerations"):
        yield from _toleration(toleration, path)
    for path, container in containers_of(spec):
        yield from _image(container.get("image", ""), (*path, "image"))
        yield from _probes(container, path)
        yield from _variables(container, path)
        context = container.get("securityContext", {})
        if context.get("privileged") and context.get("allowPrivilegeEscalation") is False:
            message = "a privileged container cannot have allowPrivilegeEscalation: false"
            yield Violation((*path, "securityContext", "allowPrivilegeEscalation"), message)


def _toleration(toleration: Object, at: KeyPath) -> Iterator[Violation]:
    yield from one_of(toleration, at, "operator", ("Equal", "Exists", "Gt", "Lt"))
    yield from one_of(toleration, at, "effect", TAINT_EFFECTS)
    if toleration.get("operator") == "Exists" and toleration.get("value"):
        yield Violation((*at, "value"), "a toleration with operator: Exists cannot have a value", "use operator: Equal")
    if not toleration.get("key") and toleration.get("operator", "Equal") == "Equal":
        yield Violation(at, "a toleration without a key needs operator: Exists", lacking=True)


def _image(image: str, at: KeyPath) -> Iterator[Violation]:
    """Validate an image reference. kubelet admits a pod with a bad one, and then cannot start it."""
    if not re.fullmatch(r"\S+", image):
        return  # reported with the container's own rules
    name, _, tag = re.sub(r"^[^/]*[.:][^/]*/", "", image).partition("@")[0].partition(":")  # a host may have capitals
    if "None" in (*name.split("/"), tag):
        yield Violation(at, f"the image renders as {image}", "a variable is null, or pillar.get() found nothing")
    elif name != name.lower() or image.endswith(":") or "://" in image:
        message = f"{dotted(at)} is not a valid reference: {image!r}"
        yield Violation(at, message, "write HOST/NAME:TAG, with the name in lower case and no https://")


def _probes(container: Object, at: KeyPath) -> Iterator[Violation]:
    for probe in ("livenessProbe", "readinessProbe", "startupProbe"):
        for kind in ("httpGet", "tcpSocket"):
            if (handler := container.get(probe, {}).get(kind)) is None:
                continue
            path, port = (*at, probe, kind), handler.get("port")
            yield from need(handler, path, "port")
            yield from one_of(handler, path, "scheme", ("HTTP", "HTTPS"))
            if isinstance(port, str) and port.isdigit():
                yield Violation(
                    (*path, "port"), f"{dotted(path)}.port takes {port!r} for a name", "take away the quotes"
                )
            elif isinstance(port, int) and not 0 <= port <= 65535:
                yield Violation((*path, "port"), f"port must be between 1 and 65535, not {port}")


def _variables(container: Object, at: KeyPath) -> Iterator[Violation]:
    for path, variable in each(container, at, "env"):
        field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        if field and field not in _ENV_FIELDS and not re.fullmatch(r"metadata\.(labels|annotations)\['.+'\]", field):
            message = f"a variable cannot take its value from {field}"
            yield Violation(
                (*path, "valueFrom", "fieldRef", "fieldPath"), message, did_you_mean(field, sorted(_ENV_FIELDS))
            )
