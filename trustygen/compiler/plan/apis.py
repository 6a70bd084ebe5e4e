"""The kinds that each Kubernetes serves by default. A test holds the table to real API servers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.targets import Version

_ADMISSION = "*MutatingWebhookConfiguration *ValidatingWebhookConfiguration"
_REVIEWS = "LocalSubjectAccessReview *SelfSubjectAccessReview *SelfSubjectRulesReview *SubjectAccessReview"
_FLOWS = "*FlowSchema *PriorityLevelConfiguration"
_ROLES = "*ClusterRole *ClusterRoleBinding Role RoleBinding"
_STORAGE = "*CSINode *StorageClass *VolumeAttachment"
_EVER = 99

# apiVersion, the first and the last minor, and the kinds. Those with * have no namespace.
_SERVED = (
    ("v1", 0, _EVER, "Binding *ComponentStatus ConfigMap Endpoints Event LimitRange *Namespace *Node"),
    ("v1", 0, _EVER, "*PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController"),
    ("v1", 0, _EVER, "ResourceQuota Secret Service ServiceAccount"),
    ("admissionregistration.k8s.io/v1", 0, _EVER, _ADMISSION),
    ("admissionregistration.k8s.io/v1", 30, _EVER, "*ValidatingAdmissionPolicy *ValidatingAdmissionPolicyBinding"),
    ("admissionregistration.k8s.io/v1", 36, _EVER, "*MutatingAdmissionPolicy *MutatingAdmissionPolicyBinding"),
    ("admissionregistration.k8s.io/v1beta1", 0, 21, _ADMISSION),
    ("apiextensions.k8s.io/v1", 0, _EVER, "*CustomResourceDefinition"),
    ("apiextensions.k8s.io/v1beta1", 0, 21, "*CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", 0, _EVER, "*APIService"),
    ("apiregistration.k8s.io/v1beta1", 0, 21, "*APIService"),
    ("apps/v1", 0, _EVER, "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("authentication.k8s.io/v1", 0, _EVER, "*TokenReview"),
    ("authentication.k8s.io/v1", 28, _EVER, "*SelfSubjectReview"),
    ("authentication.k8s.io/v1beta1", 0, 21, "*TokenReview"),
    ("authorization.k8s.io/v1", 0, _EVER, _REVIEWS),
    ("authorization.k8s.io/v1beta1", 0, 21, _REVIEWS),
    ("autoscaling/v1", 0, _EVER, "HorizontalPodAutoscaler"),
    ("autoscaling/v2", 23, _EVER, "HorizontalPodAutoscaler"),
    ("autoscaling/v2beta1", 0, 24, "HorizontalPodAutoscaler"),
    ("autoscaling/v2beta2", 0, 25, "HorizontalPodAutoscaler"),
    ("batch/v1", 0, _EVER, "Job"),
    ("batch/v1", 21, _EVER, "CronJob"),
    ("batch/v1beta1", 0, 24, "CronJob"),
    ("certificates.k8s.io/v1", 19, _EVER, "*CertificateSigningRequest"),
    ("certificates.k8s.io/v1beta1", 0, 21, "*CertificateSigningRequest"),
    ("coordination.k8s.io/v1", 0, _EVER, "Lease"),
    ("coordination.k8s.io/v1beta1", 0, 21, "Lease"),
    ("discovery.k8s.io/v1", 21, _EVER, "EndpointSlice"),
    ("discovery.k8s.io/v1beta1", 0, 24, "EndpointSlice"),
    ("events.k8s.io/v1", 19, _EVER, "Event"),
    ("events.k8s.io/v1beta1", 0, 24, "Event"),
    ("extensions/v1beta1", 0, 21, "Ingress"),
    ("flowcontrol.apiserver.k8s.io/v1", 29, _EVER, _FLOWS),
    ("flowcontrol.apiserver.k8s.io/v1beta1", 20, 25, _FLOWS),
    ("flowcontrol.apiserver.k8s.io/v1beta2", 23, 28, _FLOWS),
    ("flowcontrol.apiserver.k8s.io/v1beta3", 26, 31, _FLOWS),
    ("networking.k8s.io/v1", 0, _EVER, "NetworkPolicy"),
    ("networking.k8s.io/v1", 19, _EVER, "Ingress *IngressClass"),
    ("networking.k8s.io/v1", 33, _EVER, "*IPAddress *ServiceCIDR"),
    ("networking.k8s.io/v1beta1", 0, 21, "Ingress"),
    ("networking.k8s.io/v1beta1", 18, 21, "*IngressClass"),
    ("node.k8s.io/v1", 20, _EVER, "*RuntimeClass"),
    ("node.k8s.io/v1beta1", 0, 24, "*RuntimeClass"),
    ("policy/v1", 21, _EVER, "PodDisruptionBudget"),
    ("policy/v1beta1", 0, 24, "PodDisruptionBudget *PodSecurityPolicy"),
    ("rbac.authorization.k8s.io/v1", 0, _EVER, _ROLES),
    ("rbac.authorization.k8s.io/v1beta1", 0, 21, _ROLES),
    ("resource.k8s.io/v1", 34, _EVER, "*DeviceClass ResourceClaim ResourceClaimTemplate *ResourceSlice"),
    ("scheduling.k8s.io/v1", 0, _EVER, "*PriorityClass"),
    ("scheduling.k8s.io/v1beta1", 0, 21, "*PriorityClass"),
    ("storage.k8s.io/v1", 0, _EVER, _STORAGE),
    ("storage.k8s.io/v1", 18, _EVER, "*CSIDriver"),
    ("storage.k8s.io/v1", 24, _EVER, "CSIStorageCapacity"),
    ("storage.k8s.io/v1", 34, _EVER, "*VolumeAttributesClass"),
    ("storage.k8s.io/v1beta1", 0, 21, f"{_STORAGE} *CSIDriver"),
    ("storage.k8s.io/v1beta1", 21, 26, "CSIStorageCapacity"),
)


def served_kinds(kubernetes: Version, objects: Iterable[Any] = ()) -> set[tuple[str, str]]:
    """Each apiVersion and kind: the built-in ones, and those that `objects` define."""
    rows = ((version, kinds) for version, first, last, kinds in _SERVED if first <= kubernetes.minor <= last)
    return {
        *((version, kind.lstrip("*")) for version, kinds in rows for kind in kinds.split()),
        *dict(_defined_by(objects)),
    }


def cluster_wide_kinds(objects: Iterable[Any] = ()) -> set[tuple[str, str]]:
    """Each apiVersion and kind that has no namespace, in any version of Kubernetes or by a definition in `objects`."""
    built_in = {(version, kind[1:]) for version, _, _, kinds in _SERVED for kind in kinds.split() if kind[0] == "*"}
    return built_in | {key for key, is_wide in _defined_by(objects) if is_wide}


def withdrawal(api_version: str, kind: str) -> tuple[int, str] | None:
    """The first minor that no longer serves a built-in kind in this version, and a version that has taken over."""
    rows = [row for row in _SERVED if kind in row[3].replace("*", "").split()]
    last = next((last for version, _, last, _ in rows if version == api_version), _EVER)
    successors = (version for version, _, until, _ in rows if until == _EVER)
    return None if last == _EVER else (last + 1, next(successors, "another kind"))


def _defined_by(objects: Iterable[Any]) -> Iterator[tuple[tuple[str, str], bool]]:
    for spec in (value_at(each, "spec") for each in objects if value_at(each, "kind") == "CustomResourceDefinition"):
        served = [value_at(each, "name") for each in list_at(spec, "versions") if value_at(each, "served")]
        for version in filter(None, (*served, value_at(spec, "version"))):
            key = f"{value_at(spec, 'group')}/{version}", str(value_at(spec, "names", "kind"))
            yield key, value_at(spec, "scope") == "Cluster"
