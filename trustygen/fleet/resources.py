"""Every resource that a spec asks for. `up`, `diff` and the exports all start here."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.deploy.needs import SCOPE_PREFIX
from trustygen.errors import InputError
from trustygen.findings import Code, Finding
from trustygen.fleet import model
from trustygen.fleet.model import DISK, GROUP, HEALTH_CHECK, INSTANCE, TEMPLATE, Resource, mark, new_resource, path_of
from trustygen.fleet.network import external_address_path, full_path, kubelet_port, network_resources, subnet_path, tag
from trustygen.gce.compute import location_of, metadata_items, resource_path
from trustygen.gce.machine_metadata import CLUSTER_LABEL, POOL_LABEL, ROLE_LABEL
from trustygen.layout import MASTER_DISK_DEVICE_NAME, SECRETS_KEY, master_instance_name, pool_base_name
from trustygen.spec.model import Cluster, Pool

NOT_MANAGEABLE = Code(
    "not-manageable",
    cause="The spec describes a cluster that up and the exports of its resources cannot make.",
    cure="Create the machines your own way, and use `inject` or `export metadata`.",
)
MISSING_SETTING = Code(
    "missing-setting",
    cause="Machines need a key that a build can do without.",
    cure="Set the key that the message names.",
)

ACCESS_CONFIG = {"name": "external-nat", "type": "ONE_TO_ONE_NAT"}
_SCOPES = [SCOPE_PREFIX + name for name in ("devstorage.read_only", "logging.write", "monitoring.write")]

# By pool, and None for the master.
Metadata = Mapping[str | None, Mapping[str, str]]


def wanted_resources(cluster: Cluster, metadata: Metadata) -> list[Resource]:
    """In an order in which they can be created."""
    require_manageable(cluster)
    resources = [*network_resources(cluster), *_master(cluster, metadata[None])]
    if cluster.pools:
        resources.append(_health_check(cluster))
    for pool in cluster.pools.values():
        resources += _pool(cluster, pool, metadata[pool.name])
    return sorted(resources, key=lambda resource: resource.kind.rank)


def require_manageable(cluster: Cluster) -> None:
    findings = list(_obstacles(cluster))
    try:
        location_of(cluster)
    except InputError as error:
        findings += error.findings
    if findings:
        raise InputError(*findings)


def _obstacles(cluster: Cluster) -> Iterator[Finding]:
    gce, instead = cluster.gce, "create the machines your own way, and use `trustygen inject` or `export metadata`"
    if cluster.master.external:
        message = "the master is external, so its network and its nodes' groups are not trustygen's to manage"
        yield NOT_MANAGEABLE.error(message, cluster.origin("master", "external"), instead)
    elif cluster.network.mode == "routes":
        message = "trustygen makes alias ranges for pods, not routes"
        yield NOT_MANAGEABLE.error(message, cluster.origin("network", "mode"), instead)
    if not gce.bucket:
        yield MISSING_SETTING.error("machines need gce.bucket, to fetch releases from", cluster.origin("gce"))
    if not (gce.image or cluster.os.default_image):
        message = f"machines need gce.image: Google offers no image of {cluster.os.name} that runs cloud-init"
        yield MISSING_SETTING.error(message, cluster.origin("gce"), "name your own, or set os: noble")
    if gce.subnet and not gce.network:
        yield MISSING_SETTING.error("gce.subnet needs gce.network, which it is in", cluster.origin("gce", "subnet"))


def image_path(cluster: Cluster) -> str:
    image = cluster.gce.image or cluster.os.default_image or ""
    return full_path(cluster, image if "/" in image.removeprefix("family/") else f"global/images/{image}")


def master_disk_path(cluster: Cluster) -> str:
    return path_of(cluster, DISK, f"{cluster.name}-master-pd")


def public_digest(properties: Mapping[str, Any]) -> str:
    """Of all that a template holds, apart from its secrets."""
    items = [item for item in properties["metadata"]["items"] if item["key"] != SECRETS_KEY]
    return _sha256(json.dumps({**properties, "metadata": items}, sort_keys=True))


def _master(cluster: Cluster, metadata: Mapping[str, str]) -> Iterator[Resource]:
    master, disk = cluster.master, master_disk_path(cluster)
    yield new_resource(
        cluster,
        DISK,
        disk.rpartition("/")[2],
        sizeGb=str(master.disk_gb),
        type=resource_path(*location_of(cluster), "zone", "diskTypes", "pd-ssd"),
        labels={CLUSTER_LABEL: cluster.name},
    )
    body = _machine(cluster, "master", master.boot_disk_gb, metadata)
    body["machineType"] = resource_path(*location_of(cluster), "zone", "machineTypes", master.machine_type)
    body["labels"][model.IMAGE_LABEL] = _sha256(image_path(cluster))[:16]
    body["disks"].append({"source": disk, "deviceName": MASTER_DISK_DEVICE_NAME, "autoDelete": False})
    body["networkInterfaces"][0]["networkIP"] = str(master.address)
    if address := external_address_path(cluster):
        body["networkInterfaces"][0]["accessConfigs"] = [{**ACCESS_CONFIG, "natIP": address}]
    yield new_resource(cluster, INSTANCE, master_instance_name(cluster.name), **body)


def _pool(cluster: Cluster, pool: Pool, metadata: Mapping[str, str]) -> Iterator[Resource]:
    properties = _machine(cluster, "node", pool.boot_disk_gb, metadata)
    properties["machineType"] = pool.machine_type
    properties["labels"][POOL_LABEL] = pool.name
    base = pool_base_name(cluster.name, pool.name)
    # Templates are immutable, so their content names them.
    digest = _sha256(public_digest(properties) + metadata.get(SECRETS_KEY, ""))
    template = new_resource(cluster, TEMPLATE, f"{base}-{digest[:8]}", pool.name, properties=properties)
    yield template
    yield new_resource(
        cluster,
        GROUP,
        base,
        pool.name,
        baseInstanceName=base,
        targetSize=1 if pool.size is None else pool.size,
        versions=[{"instanceTemplate": template.path}],
        # The group replaces nothing by itself, as it cannot drain. A machine keeps its name, and needs no more quota.
        updatePolicy={
            "type": "OPPORTUNISTIC",
            "minimalAction": "REPLACE",
            "replacementMethod": "RECREATE",
            "maxSurge": {"fixed": 0},
            "maxUnavailable": {"fixed": pool.update_batch},
        },
        # The longest delay that Google allows. It ends at the first healthy answer, so only slow boots use it.
        autoHealingPolicies=[{"healthCheck": _health_check(cluster).path, "initialDelaySec": 3600}],
        listManagedInstancesResults="PAGINATED",
    )


def _health_check(cluster: Cluster) -> Resource:
    """kubelet listens whether or not the master is there. Ten minutes leave the machine time to heal itself."""
    return new_resource(
        cluster,
        HEALTH_CHECK,
        f"{cluster.name}-kubelet",
        type="TCP",
        tcpHealthCheck={"port": kubelet_port(cluster)},
        checkIntervalSec=60,
        timeoutSec=10,
        healthyThreshold=1,
        unhealthyThreshold=10,
    )


def _machine(cluster: Cluster, role: str, boot_disk_gb: int, metadata: Mapping[str, str]) -> dict[str, Any]:
    gce = cluster.gce
    boot_disk = {"sourceImage": image_path(cluster), "diskSizeGb": str(boot_disk_gb)}
    interface = {
        "subnetwork": subnet_path(cluster),
        "aliasIpRanges": [{"ipCidrRange": f"/{cluster.network.pod_prefix}", "subnetworkRangeName": gce.pod_range_name}],
        **({"accessConfigs": [ACCESS_CONFIG]} if gce.egress == "external-address" else {}),
    }
    return {
        "description": mark(cluster),
        "labels": {CLUSTER_LABEL: cluster.name, ROLE_LABEL: role},
        "tags": {"items": [tag(cluster, role)]},
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot_disk}],
        "networkInterfaces": [interface],
        "serviceAccounts": [{"email": gce.service_account or "default", "scopes": _SCOPES}],
        "metadata": {"items": metadata_items(metadata)},
    }


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
