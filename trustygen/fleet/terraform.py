"""The resources of `up` as a Terraform module. It holds no secret, and its state none of the master's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trustygen.atomic import write_files
from trustygen.emit.dist import FOREIGN_OUTPUT
from trustygen.errors import InputError
from trustygen.fleet import model
from trustygen.fleet.hcl import Block, Expression, quoted
from trustygen.fleet.model import Kind, Resource
from trustygen.fleet.resources import public_digest, wanted_resources
from trustygen.gce.compute import metadata_of, region_of
from trustygen.gce.compute_rest import last_part
from trustygen.gce.machine_metadata import HISTORY_KEY, machine_metadata
from trustygen.layout import KUBE_ENV_KEY, SECRETS_KEY, USER_DATA_KEY, group_name, pool_base_name
from trustygen.pipeline import Build
from trustygen.spec.model import Cluster

MAIN, METADATA_FOLDER = "main.tf", "trustygen-metadata"
_HEADER = "# Written by `trustygen export terraform`. Export again rather than edit."
_TYPES = {
    model.NETWORK: "network",
    model.DISK: "disk",
    model.HEALTH_CHECK: "health_check",
    model.SUBNET: "subnetwork",
    model.FIREWALL: "firewall",
    model.ROUTER: "router",
    model.ADDRESS: "address",
    model.TEMPLATE: "instance_template",
    model.INSTANCE: "instance",
    model.GROUP: "instance_group_manager",
}

Body = Mapping[str, Any]


def terraform_files(build: Build) -> dict[str, bytes]:
    resources = wanted_resources(build.cluster, {b.pool: machine_metadata(b, None) for b in build.bundles})
    blocks = _Module(build.cluster, resources).blocks()
    files = {MAIN: "\n\n".join([_HEADER, *("\n".join(block.lines()) for block in blocks)]) + "\n"}
    # In files of their own, which file() reads as they are: nothing in them is ever a template.
    files |= {f"{METADATA_FOLDER}/{b.name}/{key}": value for b in build.bundles for key, value in b.metadata().items()}
    return {name: text.encode() for name, text in files.items()}


def write_terraform(folder: Path, build: Build) -> list[str]:
    files, main = terraform_files(build), folder / MAIN
    if main.exists() and not main.read_bytes().startswith(_HEADER.encode()):
        message = f"trustygen did not write {main}, and will not replace it"
        raise InputError(FOREIGN_OUTPUT.error(message, hint="give the module a folder of its own"))
    write_files(folder, files)
    return list(files)


class _Module:
    def __init__(self, cluster: Cluster, resources: Sequence[Resource]) -> None:
        self.cluster, self.resources = cluster, resources
        self.labels = {resource.path: self._label(resource) for resource in resources}
        self.addresses = {r.path: f"google_compute_{_TYPES[r.kind]}.{self.labels[r.path]}" for r in resources}

    def blocks(self) -> Iterator[Block]:
        provider = Block("required_providers", google={"source": "hashicorp/google", "version": ">= 6.0"})
        yield Block("terraform", provider, required_version=">= 1.6")
        if self.cluster.pools:
            about = "The file kube-secrets of `trustygen export metadata --role node`. It is kept in the state."
            yield Block('variable "node_secrets"', description=about, type=Expression("string"), sensitive=True)
            # A shell's $(cat FILE) drops the last newline, and machines read whole lines.
            yield Block("locals", node_secrets=Expression('"${chomp(var.node_secrets)}\\n"'))
        writers: dict[Kind, Callable[[Resource], Block]] = {
            model.NETWORK: lambda resource: self._resource(resource, auto_create_subnetworks=False),
            model.DISK: self._disk,
            model.HEALTH_CHECK: self._health_check,
            model.SUBNET: self._subnet,
            model.FIREWALL: self._firewall,
            model.ROUTER: lambda resource: self._resource(resource, network=self._link(resource.body["network"])),
            model.ADDRESS: self._address,
            model.TEMPLATE: self._template,
            model.INSTANCE: self._master,
            model.GROUP: self._group,
        }
        for resource in self.resources:
            yield writers[resource.kind](resource)
            if resource.kind == model.ROUTER:
                yield self._nat(resource)
            elif resource.kind == model.INSTANCE:
                yield Block('output "master"', value=self._link(resource.path, "name"))
            elif resource.body.get("addressType") == "EXTERNAL":
                yield Block('output "api_address"', value=self._link(resource.path, "address"))

    def _label(self, resource: Resource) -> str:
        name = f"pool-{resource.pool}" if resource.pool else resource.name.removeprefix(self.cluster.name)
        return name.lstrip("-").replace("-", "_") or "cluster"

    def _link(self, path: str, attribute: str = "self_link") -> Expression | str:
        return Expression(f"{self.addresses[path]}.{attribute}") if path in self.addresses else path

    def _resource(self, resource: Resource, *children: Block, **attributes: Any) -> Block:
        """Without the mark of `up`, which must leave Terraform's resources alone."""
        zone = self.cluster.gce.zone or ""
        place = {"global": {}, "region": {"region": region_of(zone)}, "zone": {"zone": zone}}[resource.kind.scope]
        header = f'resource "google_compute_{_TYPES[resource.kind]}" "{self.labels[resource.path]}"'
        return Block(
            header, *children, **{"name": resource.name, "project": self.cluster.gce.project, **place, **attributes}
        )

    def _disk(self, resource: Resource) -> Block:
        body, kept = resource.body, Block("lifecycle", prevent_destroy=True)
        return self._resource(
            resource, kept, type=last_part(body["type"]), size=int(body["sizeGb"]), labels=body["labels"]
        )

    def _health_check(self, resource: Resource) -> Block:
        body = resource.body
        return self._resource(
            resource,
            Block("tcp_health_check", port=body["tcpHealthCheck"]["port"]),
            check_interval_sec=body["checkIntervalSec"],
            timeout_sec=body["timeoutSec"],
            healthy_threshold=body["healthyThreshold"],
            unhealthy_threshold=body["unhealthyThreshold"],
        )

    def _subnet(self, resource: Resource) -> Block:
        body, pods = resource.body, resource.body["secondaryIpRanges"][0]
        return self._resource(
            resource,
            Block("secondary_ip_range", range_name=pods["rangeName"], ip_cidr_range=pods["ipCidrRange"]),
            network=self._link(body["network"]),
            ip_cidr_range=body["ipCidrRange"],
            private_ip_google_access=body["privateIpGoogleAccess"],
        )

    def _firewall(self, resource: Resource) -> Block:
        body = resource.body
        return self._resource(
            resource,
            *(Block("allow", protocol=rule["IPProtocol"], ports=rule.get("ports")) for rule in body["allowed"]),
            network=self._link(body["network"]),
            direction=body["direction"],
            source_ranges=body["sourceRanges"],
            target_tags=body["targetTags"],
        )

    def _nat(self, router: Resource) -> Block:
        nat = router.body["nats"][0]
        subnet = nat["subnetworks"][0]
        return Block(
            'resource "google_compute_router_nat" "nat"',
            Block("subnetwork", name=self._link(subnet["name"]), source_ip_ranges_to_nat=subnet["sourceIpRangesToNat"]),
            name=nat["name"],
            project=self.cluster.gce.project,
            region=self._link(router.path, "region"),
            router=self._link(router.path, "name"),
            nat_ip_allocate_option=nat["natIpAllocateOption"],
            source_subnetwork_ip_ranges_to_nat=nat["sourceSubnetworkIpRangesToNat"],
            enable_dynamic_port_allocation=nat["enableDynamicPortAllocation"],
            enable_endpoint_independent_mapping=nat["enableEndpointIndependentMapping"],
        )

    def _address(self, resource: Resource) -> Block:
        body = resource.body
        subnet = self._link(body["subnetwork"]) if "subnetwork" in body else None
        return self._resource(
            resource, address_type=body["addressType"], address=body.get("address"), subnetwork=subnet
        )

    def _master(self, resource: Resource) -> Block:
        body = resource.body
        boot, data = body["disks"][0]["initializeParams"], body["disks"][1]
        # A refresh would copy the secrets that `inject` brought into the state. A plan that fails stores nothing.
        guard = Block(
            "postcondition",
            condition=Expression(f"!contains(keys(self.metadata), {quoted(SECRETS_KEY)})"),
            error_message="The master's secrets are still in its metadata. Run `trustygen secrets scrub` first.",
        )
        injected = [Expression(f"metadata[{quoted(key)}]") for key in (SECRETS_KEY, HISTORY_KEY)]
        return self._resource(
            resource,
            Block("boot_disk", Block("initialize_params", image=boot["sourceImage"], size=int(boot["diskSizeGb"]))),
            Block("attached_disk", source=self._link(data["source"]), device_name=data["deviceName"]),
            *self._interface_and_account(body),
            Block("lifecycle", guard, ignore_changes=injected),
            machine_type=last_part(body["machineType"]),
            allow_stopping_for_update=True,
            tags=body["tags"]["items"],
            labels=body["labels"],
            metadata=self._metadata(body, None),
        )

    def _template(self, resource: Resource) -> Block:
        properties, base = resource.body["properties"], pool_base_name(self.cluster.name, resource.pool or "")
        boot = properties["disks"][0]["initializeParams"]
        digest = f'nonsensitive(sha256("{public_digest(properties)}${{local.node_secrets}}"))'
        return self._resource(
            resource,
            Block("disk", boot=True, source_image=boot["sourceImage"], disk_size_gb=int(boot["diskSizeGb"])),
            *self._interface_and_account(properties),
            Block("lifecycle", create_before_destroy=True),
            name=Expression(f'"{base}-${{substr({digest}, 0, 8)}}"'),
            region=region_of(self.cluster.gce.zone or ""),
            machine_type=properties["machineType"],
            tags=properties["tags"]["items"],
            labels=properties["labels"],
            metadata=self._metadata(properties, resource.pool) | {SECRETS_KEY: Expression("local.node_secrets")},
        )

    def _group(self, resource: Resource) -> Block:
        body, policy, healing = resource.body, resource.body["updatePolicy"], resource.body["autoHealingPolicies"][0]
        is_autoscaled = self.cluster.pools[resource.pool or ""].size is None
        master = next(self.addresses[item.path] for item in self.resources if item.kind == model.INSTANCE)
        return self._resource(
            resource,
            Block("version", instance_template=self._link(body["versions"][0]["instanceTemplate"])),
            Block(
                "update_policy",
                type=policy["type"],
                minimal_action=policy["minimalAction"],
                replacement_method=policy["replacementMethod"],
                max_surge_fixed=policy["maxSurge"]["fixed"],
                max_unavailable_fixed=policy["maxUnavailable"]["fixed"],
            ),
            Block(
                "auto_healing_policies",
                health_check=self._link(healing["healthCheck"]),
                initial_delay_sec=healing["initialDelaySec"],
            ),
            *([Block("lifecycle", ignore_changes=[Expression("target_size")])] if is_autoscaled else []),
            base_instance_name=body["baseInstanceName"],
            target_size=body["targetSize"],
            list_managed_instances_results=body["listManagedInstancesResults"],
            depends_on=[Expression(master)],
        )

    def _interface_and_account(self, body: Body) -> tuple[Block, Block]:
        interface, account = body["networkInterfaces"][0], body["serviceAccounts"][0]
        alias = interface["aliasIpRanges"][0]
        reserved = {item.body["address"]: item.path for item in self.resources if "address" in item.body}
        nic = Block(
            "network_interface",
            Block(
                "alias_ip_range", ip_cidr_range=alias["ipCidrRange"], subnetwork_range_name=alias["subnetworkRangeName"]
            ),
            *(
                Block("access_config", nat_ip=self._link(config["natIP"], "address") if "natIP" in config else None)
                for config in interface.get("accessConfigs", ())
            ),
            subnetwork=self._link(interface["subnetwork"]),
            network_ip=self._link(reserved[interface["networkIP"]], "address") if "networkIP" in interface else None,
        )
        email = None if account["email"] == "default" else account["email"]
        return nic, Block("service_account", email=email, scopes=account["scopes"])

    def _metadata(self, body: Body, pool: str | None) -> dict[str, Any]:
        folder = f"${{path.module}}/{METADATA_FOLDER}/{group_name(pool)}"
        return metadata_of(body) | {key: Expression(f'file("{folder}/{key}")') for key in (USER_DATA_KEY, KUBE_ENV_KEY)}
