"""Finds references that the API server does not check, and that resolve to nothing once every add-on is applied."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from trustygen.compiler.nested import KeyPath, list_at, texts_in, value_at
from trustygen.compiler.plan.addon_objects import AddonObject, containers_at
from trustygen.lab.deep.live import Json, LiveCluster, misplaced
from trustygen.lab.deep.workloads import Workload

_RBAC = "rbac.authorization.k8s.io"
_GROUPS = {
    **dict.fromkeys(("ConfigMap", "Secret", "Service", "ServiceAccount"), ""),
    **dict.fromkeys(("Deployment", "StatefulSet"), "apps"),
    **dict.fromkeys(("ClusterRole", "Role"), _RBAC),
}
# The fields of a pod that name a ConfigMap or a Secret, at any depth.
_POD_FIELDS = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef", "imagePullSecrets"), "Secret"),
}
_POD_MAKERS = ("/pods", "apps/deployments", "apps/statefulsets", "apps/daemonsets")


class Reference(NamedTuple):
    path: KeyPath  # in the object that holds it
    kind: str
    namespace: str  # empty for a ClusterRole
    name: str
    keys: tuple[str, ...] = ()  # of a ConfigMap or a Secret
    port: int | str | None = None  # of a Service

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}" + (f" in the namespace {self.namespace}" if self.namespace else "")

    @property
    def resource(self) -> str:
        return f"{_GROUPS[self.kind]}/{self.kind.lower()}s"

    @property
    def url(self) -> str:
        group, scope = _GROUPS[self.kind], f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"{f'/apis/{group}' if group else '/api'}/v1{scope}/{self.kind.lower()}s/{quote(self.name, safe='')}"


def judge_references(live: LiveCluster, workloads: Sequence[Workload]) -> None:
    called = set()
    for holder in (each for each in live.objects if not live.is_ours(each)):
        for reference in {each[1:]: each for each in reversed(list(_references(holder)))}.values():
            _resolve(live, holder, reference)
            called |= {(reference.namespace, reference.name)} if reference.kind == "Service" else set()
    for service in live.declared("", "Service"):
        if not live.is_ours(service) and (spec := live.read(service).get("spec", {})).get("selector"):
            _check_selector(live, service, spec, workloads, is_called=(service.namespace, service.name) in called)
    _check_provisioners(live)


def _references(holder: AddonObject) -> Iterator[Reference]:
    for reference in (Reference(*fields) for fields in _written_references(holder)):
        # What is malformed has been refused by the server.
        if all(isinstance(text, str) for text in reference[1:4]) and reference.kind in _GROUPS and reference.name:
            yield reference._replace(port=reference.port if isinstance(reference.port, int | str) else None)


def _written_references(holder: AddonObject) -> Iterator[tuple[Any, ...]]:
    if holder.pod_template is not None:
        yield from _of_pod(holder, (*holder.pod_template, "spec"))
    elif holder.group == _RBAC and holder.kind.endswith("Binding"):
        yield from _of_binding(holder)
    elif holder.group in ("admissionregistration.k8s.io", "apiregistration.k8s.io"):
        for at, _, service in _fields(holder.data, ["service"]):
            yield at, "Service", service.get("namespace"), service.get("name"), (), service.get("port") or 443
    elif (holder.group, holder.kind) == ("networking.k8s.io", "Ingress"):
        for at, _, service in _fields(holder.data, ["service"]):
            port = value_at(service, "port", "number") or value_at(service, "port", "name")
            yield at, "Service", holder.namespace, service.get("name"), (), port
    elif (holder.group, holder.kind) == ("autoscaling", "HorizontalPodAutoscaler"):
        for at, _, target in _fields(holder.data, ["scaleTargetRef"]):
            if target.get("apiVersion") == "apps/v1":
                yield at, target.get("kind"), holder.namespace, target.get("name")


def _fields(data: Any, names: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str, Json]]:
    """Each mapping that is the value of one of the named fields, or an item of it, with its path and the field."""
    steps = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for step, value in steps:
        field = path[-1] if isinstance(step, int) and path else step
        if field in names and isinstance(value, dict):
            yield (*path, step), str(field), value
        else:
            yield from _fields(value, names, (*path, step))


def _of_pod(holder: AddonObject, at: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    for path, field, source in _fields(value_at(holder.data, *at), _POD_FIELDS, at):
        if not source.get("optional"):
            key = "secretName" if "secretName" in source else "name"
            keys = (value_at(each, "key") for each in (source, *list_at(source, "items")))
            yield (
                (*path, key),
                _POD_FIELDS[field],
                holder.namespace,
                source.get(key),
                tuple(map(str, filter(None, keys))),
            )


def _of_binding(holder: AddonObject) -> Iterator[tuple[Any, ...]]:
    kind, name = (value_at(holder.data, "roleRef", key) for key in ("kind", "name"))
    yield ("roleRef", "name"), kind, holder.namespace if kind == "Role" else "", name
    for index, subject in enumerate(list_at(holder.data, "subjects")):
        if value_at(subject, "kind") == "ServiceAccount":
            yield (
                ("subjects", index),
                "ServiceAccount",
                subject.get("namespace") or holder.namespace,
                subject.get("name"),
            )


def _resolve(live: LiveCluster, holder: AddonObject, reference: Reference) -> None:
    reply, origin = live.api.request(reference.url), holder.origin(*reference.path)
    if reply.status == 404 and not _comes_later(live, holder, reference):
        namesake = live.namesake(reference.kind, reference.name, reference.namespace)
        live.lacks(holder, str(reference), origin, misplaced(namesake))
    if not reply.ok:
        return
    held = sorted({*reply.data.get("data", ()), *reply.data.get("binaryData", ())})
    lacking = [key for key in reference.keys if key not in held]
    if lacking and not any(_is_written(live, holder, reference, verb) for verb in ("update", "patch")):
        live.lacks(holder, f"the key {lacking[0]} of {reference}", origin, f"it has {', '.join(held) or 'no key'}")
    ports = list_at(reply.data, "spec", "ports")
    if reference.port and ports and not any(reference.port in (port["port"], port.get("name")) for port in ports):
        offered = ", ".join(str(port["port"]) for port in ports)
        live.lacks(holder, f"the port {reference.port} of {reference}", origin, f"it has {offered}")


def _comes_later(live: LiveCluster, holder: AddonObject, reference: Reference) -> bool:
    """Whether a missing object is accounted for: a controller or a hook makes it, or its refusal has been reported."""
    declared = live.declared(_GROUPS[reference.kind], reference.kind)
    namespaces = {each.namespace for each in declared if each.name == reference.name}
    if namespaces and reference.namespace in ("", *namespaces):
        return True
    if reference.kind != "ServiceAccount":
        return _is_written(live, holder, reference, "create")
    if namespaces:  # a namesake is in another namespace
        return "default" not in namespaces and _is_written(live, holder, reference, "create")
    # Kubernetes' controllers make their own accounts when they start. A grant to another team's account harms nothing.
    own = {each.namespace for each in live.objects if each.addon is holder.addon and each.pod_template is not None}
    is_foreign = reference.namespace not in own - {"kube-system"}
    return is_foreign or reference.name == "default" or _is_written(live, holder, reference, "create")


def _is_written(live: LiveCluster, holder: AddonObject, reference: Reference, verb: str) -> bool:
    neighbours = (
        each
        for each in live.objects
        if each.namespace == reference.namespace or not value_at(each.data, "metadata", "namespace")
    )
    is_ordered = any(_orders(each, reference.name) for each in neighbours if each is not holder)
    return is_ordered or live.may_make(reference.resource, reference.namespace, holder, verb)


def _orders(maker: AddonObject, name: str) -> bool:
    """Whether an object looks like an order for another of that name, as cert-manager's Certificate is for a Secret."""
    if maker.kind in ("Job", "CronJob"):
        return any(name in text for path, text in texts_in(maker.data) if {"command", "args"}.intersection(path))
    is_custom = "." in maker.group and not maker.group.endswith(".k8s.io")
    if not is_custom and "cert-manager.io/" not in str(value_at(maker.data, "metadata", "annotations")):
        return False
    if ordered := value_at(maker.data, "spec", "secretName"):
        return bool(ordered == name)
    # Operators name what they make after their own object.
    return (is_custom and maker.name in name) or any(text == name for _, text in texts_in(maker.data))


def _check_selector(
    live: LiveCluster, service: AddonObject, spec: Json, workloads: Sequence[Workload], *, is_called: bool
) -> None:
    """A Service with no pods is a mistake if something calls it, or if its add-on has pods in that namespace."""
    selector, namespace = spec["selector"], service.namespace
    if selected := [each for each in workloads if each.is_selected(namespace, selector)]:
        containers = [container for each in selected for _, container in containers_at(each.spec)]
        names = {port.get("name") for container in containers for port in list_at(container, "ports")}
        targets = [port["targetPort"] for port in spec.get("ports", ())]
        # Charts list ports that are switched off, so one that is served will do.
        if targets and not any(isinstance(target, int) or target in names for target in targets):
            origin = service.origin("spec", "ports", 0, "targetPort")
            live.lacks(service, f"a port named {targets[0]} in the pods of {selected[0]}", origin)
        return
    text = ",".join(f"{key}={value}" for key, value in selector.items())
    applied = {workload.declared for workload in workloads}
    neighbours = [each for each in live.objects if each.pod_template is not None and each.namespace == namespace]
    is_expected = is_called or any(each.addon is service.addon for each in neighbours)
    if (
        is_expected
        and applied.issuperset(neighbours)
        and not live.items(f"/api/v1/namespaces/{namespace}/pods?labelSelector={quote(text)}")  # static pods
        and not any(live.may_make(resource, namespace) for resource in _POD_MAKERS)
    ):
        what = f"a pod with the labels {text} in the namespace {namespace}"
        live.lacks(service, what, service.origin("spec", "selector"))


def _check_provisioners(live: LiveCluster) -> None:
    """A StorageClass that is claimed from needs a driver, and every driver has the right to make volumes."""
    drivers = {each.name for each in live.declared("storage.k8s.io", "CSIDriver")} | {"kubernetes.io/no-provisioner"}
    for declared in live.declared("storage.k8s.io", "StorageClass"):
        claimed = (claim["spec"].get("storageClassName") for claim in live.items("/api/v1/persistentvolumeclaims"))
        name = str(value_at(declared.data, "provisioner"))
        if name not in drivers and declared.name in claimed and not live.may_make("/persistentvolumes"):
            hint = "its claims stay unbound until you add the driver"
            live.lacks(declared, f"the provisioner {name}", declared.origin("provisioner"), hint)
