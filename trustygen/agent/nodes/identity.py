"""Gives this machine's Node its provider id and topology labels, which kubelet leaves to a cloud provider."""

from ..base.machine import Machine
from ..base.releases import Release
from ..clients import metadata
from ..clients.kube import Api
from .node import NODES, declared_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Identity:
    """Raises Unreachable."""

    def __init__(self, machine: Machine) -> None:
        keys = ("project/project-id", "instance/zone", "instance/name", "instance/machine-type")
        # Some are paths, such as projects/1/zones/us-central1-b.
        self.project, self.zone, self.name, self.machine_type = (
            (metadata.get(machine, key) or "").strip().split("/")[-1] for key in keys
        )

    def patch_for(self, node: "Any", declared: "list[str]") -> "Any":
        """None if the Node has it all. The spec's own labels stand, and a provider id cannot change."""
        wanted = {
            "topology.kubernetes.io/zone": self.zone,
            "topology.kubernetes.io/region": self.zone.rpartition("-")[0],
            "node.kubernetes.io/instance-type": self.machine_type,
        }
        present, own = node["metadata"].get("labels") or {}, {label.partition("=")[0] for label in declared}
        labels = {key: value for key, value in wanted.items() if key not in own and present.get(key) != value}
        provider_id = "gce://{}/{}/{}".format(self.project, self.zone, self.name)
        spec = {} if node["spec"].get("providerID") else {"providerID": provider_id}
        return {"metadata": {"labels": labels}, "spec": spec} if labels or spec else None

    def apply(self, machine: Machine, node: "Any") -> None:
        patch = self.patch_for(node, declared_by(Release.named_in(machine, "current"))["labels"])
        if patch:
            Api.as_kubelet(machine).attempt("PATCH", NODES + "/" + machine["NODE_NAME"], patch)
