"""Kubernetes' validation rules for a static pod. kubelet skips a file that breaks one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from trustygen.compiler.checks.pods.fields import dotted
from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.formats import DNS_LABEL, TAINT_EFFECTS
from trustygen.compiler.targets import Version
from trustygen.findings import Code, did_you_mean

INVALID_POD = Code(
    "invalid-pod",
    cause="A static pod breaks one of Kubernetes' rules for pods, so kubelet skips its file.",
    cure="Mend the line that the finding shows.",
)
DUPLICATE_NAME = Code(
    "duplicate-name",
    cause="Two static pods of a machine, or two containers, volumes or ports of a pod, have the same name.",
    cure="Rename one of them.",
)
STATIC_POD_REFERENCE = Code(
    "static-pod-reference",
    cause="A static pod refers to a secret, a config map, a service account or another object of the API.",
    cure="Write the data with `files` and mount it by hostPath, or make the pod a DaemonSet under `addons`.",
)

Object = dict[str, Any]

_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_PORT_NAME = "(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*"
_LOWER_CASE = "lower-case letters, digits and inner dashes"
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")
_RESTART_POLICIES = ("Always", "OnFailure", "Never")
_HOST_PATH_TYPES = ("Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice")
_API_OBJECTS = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef", "imagePullSecrets", "azureFile"), "a secret"),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "a config map"),
    **dict.fromkeys(("serviceAccount", "serviceAccountName", "serviceAccountToken"), "a service account"),
    **dict.fromkeys(("persistentVolumeClaim", "ephemeral"), "a persistent volume claim"),
    "resourceClaims": "a resource claim",
    "clusterTrustBundle": "a trust bundle",
    "podCertificate": "a certificate request",
}

_ENV_FIELDS = (
    *("metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs", "spec.host"),
)


class Violation(NamedTuple):
    path: KeyPath
    message: str
    hint: str | None = None
    code: Code = INVALID_POD
    lacking: bool = False  # something is missing at `path`, which a misspelling there would explain


def each(parent: Object, path: KeyPath, *keys: str) -> Iterator[tuple[KeyPath, Object]]:
    """The items of the lists under `keys`, with their paths."""
    for key in keys:
        for number, item in enumerate(parent.get(key, ())):
            yield (*path, key, number), item


def containers_of(spec: Object) -> list[tuple[KeyPath, Object]]:
    return list(each(spec, ("spec",), "initContainers", "containers"))


def violations(pod: Object, kubernetes: Version) -> Iterator[Violation]:
    """Validate a pod that FieldReader has typed."""
    yield from _need(pod, (), "apiVersion", "kind", "metadata", "spec")
    yield from _one_of(pod, (), "apiVersion", ("v1",))
    if metadata := pod.get("metadata"):
        yield from _need(metadata, ("metadata",), "name")
        yield from _form(metadata, ("metadata",), "name", _SUBDOMAIN, f"{_LOWER_CASE} or dots")
        yield from _form(metadata, ("metadata",), "namespace", DNS_LABEL, f"up to 63 {_LOWER_CASE}")
        yield from _labels(metadata.get("labels", {}), ("metadata", "labels"))
    if spec := pod.get("spec"):
        yield from _spec(spec, kubernetes)
        yield from _references(spec, ("spec",))
        yield from _detail_violations(spec)


def _spec(spec: Object, kubernetes: Version) -> Iterator[Violation]:
    at = ("spec",)
    yield from _need(spec, at, "containers")
    yield from _one_of(spec, at, "restartPolicy", _RESTART_POLICIES)
    yield from _one_of(spec, at, "dnsPolicy", ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"))
    yield from _one_of(spec.get("os", {}), (*at, "os"), "name", ("linux", "windows"))
    yield from _labels(spec.get("nodeSelector", {}), (*at, "nodeSelector"))
    if "os" in spec and not kubernetes.allows_static_pod_os:
        hint = "delete the field; from 1.25, linux is accepted and any other is PodOSNotSupported"
        yield Violation((*at, "os"), f"kubelet {kubernetes.series} skips a static pod that sets os at all", hint)
    if spec.get("ephemeralContainers"):
        yield Violation((*at, "ephemeralContainers"), "a pod cannot start with ephemeralContainers")
    volumes = list(each(spec, at, "volumes"))
    yield from _named(volumes, "volume")
    for path, volume in volumes:
        if len(sources := [key for key in volume if key != "name"]) > 1:
            yield Violation((*path, sources[1]), f"{dotted(path)} has more than one source: {' and '.join(sources)}")
        if "hostPath" in volume:
            yield from _need(volume["hostPath"], (*path, "hostPath"), "path")
            yield from _one_of(volume["hostPath"], (*path, "hostPath"), "type", _HOST_PATH_TYPES)
    containers = containers_of(spec)
    yield from _named(containers, "container")
    for path, container in containers:
        yield from _container(container, path, {volume.get("name", "") for _, volume in volumes})
        yield from _restarts(container, path, kubernetes)
        yield from _ports(container, path, spec.get("hostNetwork", False))


def _container(container: Object, at: KeyPath, volumes: set[str]) -> Iterator[Violation]:
    yield from _need(container, at, "image")
    yield from _form(container, at, "image", r"\S+", "a reference without spaces")
    yield from _one_of(container, at, "imagePullPolicy", ("Always", "IfNotPresent", "Never"))
    for path, variable in each(container, at, "env"):
        yield from _need(variable, path, "name")
        if variable.get("value") and "valueFrom" in variable:
            yield Violation((*path, "valueFrom"), f"{dotted(path)} has both value and valueFrom")
    mounts = list(each(container, at, "volumeMounts"))
    yield from _unique(mounts, "mountPath", "mount")
    for path, mount in mounts:
        yield from _need(mount, path, "name", "mountPath")
        if (name := mount.get("name")) and name not in volumes:
            yield Violation((*path, "name"), f"the pod has no volume named {name}", did_you_mean(name, sorted(volumes)))
    for name in _PROBES:
        if name in container and sum(handler in container[name] for handler in _HANDLERS) != 1:
            yield Violation((*at, name), f"{name} needs exactly one of {', '.join(_HANDLERS)}", lacking=True)
    resources = container.get("resources", {})
    for side in ("requests", "limits"):
        for name, amount in resources.get(side, {}).items():
            path = (*at, "resources", side, name)
            if not re.fullmatch("cpu|memory|ephemeral-storage|hugepages-.+|.+/.+", name):
                yield Violation(
                    path, f"{name} is not a resource", did_you_mean(name, ("cpu", "memory", "ephemeral-storage"))
                )
            elif amount < 0:
                yield Violation(path, f"{dotted(path)} is below zero")
            elif amount > resources.get("limits", {}).get(name, amount):
                yield Violation(path, f"the {name} request of container {container.get('name')} is above its limit")
            elif _cannot_be_overcommitted(name) and amount != resources.get("limits", {}).get(name):
                yield Violation(path, f"a request for {name} needs an equal limit", "move it under limits")


def _cannot_be_overcommitted(resource: str) -> bool:
    return resource.startswith("hugepages-") or ("/" in resource and "kubernetes.io/" not in resource)


def _restarts(container: Object, at: KeyPath, kubernetes: Version) -> Iterator[Violation]:
    policy, path = container.get("restartPolicy"), (*at, "restartPolicy")
    is_init = at[1] == "initContainers"
    if is_init and (policy != "Always" or not kubernetes.has_sidecars):
        for name in (*_PROBES, "lifecycle"):
            if name in container:
                hint = "only one with restartPolicy: Always may, from Kubernetes 1.29"
                yield Violation((*at, name), f"an init container may not have {name}", hint)
    if not policy:
        return
    if not kubernetes.has_sidecars:
        message = (
            f"kubelet {kubernetes.series} ignores an init container's restartPolicy, "
            "and would wait for it to end for ever"
        )
        yield Violation(path, message, "move it to containers, or use Kubernetes 1.29 or later")
    elif kubernetes.has_container_restart_rules:
        yield from _one_of(container, at, "restartPolicy", _RESTART_POLICIES)
    elif is_init:
        yield from _one_of(container, at, "restartPolicy", ("Always",))
    else:
        yield Violation(path, f"in Kubernetes {kubernetes.series}, only an init container may have a restartPolicy")


def _ports(container: Object, at: KeyPath, host_network: bool) -> Iterator[Violation]:
    ports = list(each(container, at, "ports"))
    yield from _unique(ports, "name", "port")
    for path, port in ports:
        yield from _need(port, path, "containerPort")
        yield from _form(port, path, "name", _PORT_NAME, f"up to 15 {_LOWER_CASE}, with a letter among them")
        yield from _one_of(port, path, "protocol", ("TCP", "UDP", "SCTP"))
        for key in ("containerPort", "hostPort"):
            if not 0 <= port.get(key, 0) <= 65535:
                yield Violation((*path, key), f"{key} must be between 1 and 65535, not {port[key]}")
        if host_network and port.get("hostPort", 0) not in (0, port.get("containerPort")):
            yield Violation((*path, "hostPort"), "with hostNetwork, hostPort must equal containerPort")


def _references(value: object, at: KeyPath) -> Iterator[Violation]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _references(item, (*at, number))
    elif isinstance(value, dict) and at[-1] not in ("nodeSelector", "matchLabels", "options", "volumeAttributes"):
        for key, item in value.items():
            if key not in _API_OBJECTS:
                yield from _references(item, (*at, key))
            elif item:
                message = f"a static pod cannot refer to {_API_OBJECTS[key]}, as {dotted((*at, key))} does"
                hint = "write the data with `files` and mount it by hostPath, or use a DaemonSet under `addons`"
                yield Violation((*at, key), message, hint, STATIC_POD_REFERENCE)


def _labels(labels: dict[str, str], at: KeyPath) -> Iterator[Violation]:
    for key in labels:
        if not re.fullmatch(f"({_SUBDOMAIN}/)?{_LABEL_VALUE}", key, re.ASCII):
            yield Violation((*at, key), f"{key!r} is not a valid name for a label")
        yield from _form(labels, at, key, _LABEL_VALUE, "up to 63 letters, digits and inner '-', '_' or '.'")


def _named(items: list[tuple[KeyPath, Object]], what: str) -> Iterator[Violation]:
    for path, item in items:
        yield from _need(item, path, "name")
        yield from _form(item, path, "name", DNS_LABEL, f"up to 63 {_LOWER_CASE}")
    yield from _unique(items, "name", what)


def _unique(items: list[tuple[KeyPath, Object]], key: str, what: str) -> Iterator[Violation]:
    seen = set()
    for path, item in items:
        if item.get(key) and item[key] in seen:
            yield Violation((*path, key), f"another {what} also has the {key} {item[key]}", code=DUPLICATE_NAME)
        seen.add(item.get(key))


def _need(parent: Object, at: KeyPath, *keys: str) -> Iterator[Violation]:
    return (Violation(at, f"{dotted(at)} needs {key}", lacking=True) for key in keys if not parent.get(key))


def _form(parent: Object, at: KeyPath, key: str, pattern: str, wanted: str) -> Iterator[Violation]:
    if (value := parent.get(key)) and not re.fullmatch(pattern, value, re.ASCII):
        yield Violation((*at, key), f"{dotted((*at, key))} must be {wanted}, not {value!r}")


def _one_of(parent: Object, at: KeyPath, key: str, choices: tuple[str, ...]) -> Iterator[Violation]:
    if (value := parent.get(key)) and value not in choices:
        message = f"{dotted((*at, key))} must be {' or '.join(choices)}, not {value!r}"
        yield Violation((*at, key), message, did_you_mean(value, sorted(choices)))


def _detail_violations(spec: Object) -> Iterator[Violation]:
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
    yield from _one_of(toleration, at, "operator", ("Equal", "Exists", "Gt", "Lt"))
    yield from _one_of(toleration, at, "effect", TAINT_EFFECTS)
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
    for probe in _PROBES:
        for kind in ("httpGet", "tcpSocket"):
            if (handler := container.get(probe, {}).get(kind)) is None:
                continue
            path, port = (*at, probe, kind), handler.get("port")
            yield from _need(handler, path, "port")
            yield from _one_of(handler, path, "scheme", ("HTTP", "HTTPS"))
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
