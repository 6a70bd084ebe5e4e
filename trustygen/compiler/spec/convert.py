"""Converts validated values into a Cluster, and computes the defaults that depend on other keys."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.attachments import CONFLICTING_KEYS, Attachments
from trustygen.compiler.spec.components import cluster_components, coredns, pool_components
from trustygen.compiler.spec.formats import seconds_of
from trustygen.compiler.spec.host import read_host
from trustygen.compiler.spec.instances import with_instance_options
from trustygen.compiler.spec.model import Backup, Cluster, Deadlines, Gce, Master, Monitor, Network, Pool, Waiver
from trustygen.compiler.spec.target import pool_version, resolve_target
from trustygen.compiler.spec.values import Values

_DERIVED_OFFSET = 10
# Nodes take addresses from the start of the range, and a cluster that grows to three masters needs free ones.
_OFFSETS_FROM_END = {"second_address": -5, "third_address": -4, "balancer_address": -3}


def to_cluster(values: Values, meant: set[KeyPath], folder: Path) -> Cluster:
    """Build the Cluster, treating rejected values as absent. `meant`: the keys that misspelt ones stand for.

    Labels, flags and gates are sorted, so that reordering a spec's lines replaces no machine.
    """
    spec = values.with_defaults()
    target = resolve_target(values, spec, meant)
    pools_known = not any(path[0] == "pools" and len(path) <= 2 for path in values.rejected | meant)
    attachments = Attachments(values, spec, pools_known=pools_known)
    network = _network(spec["network"])
    master, gce = with_instance_options(spec["master"]), spec["gce"]
    zones = tuple(dict.fromkeys(_without_nulls(gce["zones"])))
    gce |= {"zones": zones, "zone": gce["zone"] or next(iter(zones), None)}
    host = read_host(values, attachments, ("host",), spec["host"])
    typed_master: dict[str, Any] = {
        "address": _address(master["address"], network.nodes),
        **{key: _address(master[key], network.nodes, offset) for key, offset in _OFFSETS_FROM_END.items()},
        "names": _without_nulls(master["names"]),
        "backup": master["backup"] and Backup(seconds_of(master["backup"]["every"]), master["backup"]["keep"]),
        "host": read_host(values, attachments, ("master", "host"), master["host"], host),
    }

    def pool(name: str, entry: dict[str, Any]) -> Pool:
        own_host = read_host(values, attachments, ("pools", name, "host"), entry["host"], host)
        entry = with_instance_options(entry) | {"kubernetes": pool_version(values, spec, name, target.kubernetes)}
        return _pool(values, name, entry | {"host": own_host, "components": pool_components(values, spec, name)})

    return Cluster(
        name=spec["name"],
        os=target.os,
        runtime=target.runtime,
        kubernetes=target.kubernetes,
        log_level=spec["log_level"],
        requires=spec["requires"],
        encrypt_secrets=spec["encrypt_secrets"],
        prune_addons=spec["prune_addons"],
        cloud_provider=spec["cloud_provider"],
        gce=Gce(**gce | {"api_networks": tuple(map(IPv4Network, _without_nulls(gce["api_networks"])))}),
        network=network,
        master=Master(**master | typed_master),
        pools={name: pool(name, entry) for name, entry in spec["pools"].items()},
        components=cluster_components(values, spec),
        coredns=coredns(spec["components"]["coredns"]),
        host=host,
        jobs=attachments.jobs(),
        pods=attachments.pods(),
        files=attachments.files(),
        addons=attachments.addons(),
        manifests=attachments.manifests(),
        pillar=spec["pillar"],
        grains=spec["grains"],
        artifacts=attachments.artifacts(),
        monitor=Monitor(**spec["monitor"]),
        deadlines=Deadlines(**spec["deadlines"]),
        waivers=tuple(
            Waiver(entry["code"], entry["match"], values.origin("waive", index))
            for index, entry in enumerate(spec["waive"])
            if entry is not None
        ),
        folder=folder,
        locate=values.locate,
    )


def _without_nulls(items: list[str | None] | None) -> tuple[str, ...]:
    return tuple(item for item in items or () if item is not None)


def _address(given: str | None, within: IPv4Network, offset: int = _DERIVED_OFFSET) -> IPv4Address:
    # In a range too small to hold it, the checks report the address as outside.
    start = int(within.network_address) + (within.num_addresses if offset < 0 else 0)
    return IPv4Address(given or (start + offset) % 2**32)


def _network(entry: dict[str, Any]) -> Network:
    ranges = {name: IPv4Network(entry[name]) for name in ("nodes", "pods", "services")}
    typed: dict[str, Any] = {**ranges, "dns": _address(entry["dns"], ranges["services"])}
    return Network(**entry | typed)


def _pool(values: Values, name: str, entry: dict[str, Any]) -> Pool:
    size, max_size = None if entry["size"] == "auto" else entry["size"], entry["max_size"]
    if origin := values.locate(("pools", name, "size")):
        if size is not None and max_size is not None and size > max_size:
            message = f"pool {name} has a size of {size}, above its max_size of {max_size}"
            values.reject(("pools", name, "max_size"), CONFLICTING_KEYS.error(message, origin))
    elif max_size is not None:
        size = min(entry["size"], max_size)
    if (least := entry["min_size"]) is not None:
        key, limit = ("size", size) if origin and size is not None else ("max_size", max_size)
        if limit is not None and least > limit:
            at, message = ("pools", name, "min_size"), f"pool {name} has a min_size of {least}, above its {key}"
            values.reject(at, CONFLICTING_KEYS.error(f"{message} of {limit}", values.origin(*at)))
        elif size is not None:
            size = max(size, least)
    typed: dict[str, Any] = {
        "size": size,
        "zones": tuple(dict.fromkeys(_without_nulls(entry["zones"]))),
        "labels": dict(sorted(entry["labels"].items())),
        "taints": _without_nulls(entry["taints"]),
    }
    return Pool(name=name, **entry | typed)
