"""Whether the firewall lets Google's health probes reach a machine."""

from __future__ import annotations

from collections.abc import Collection
from ipaddress import IPv4Network

from trustygen.lab.localcloud.compute.store import Store
from trustygen.lab.localcloud.iam import Json

_PROBERS = (IPv4Network("35.191.0.0/16"), IPv4Network("130.211.0.0/22"))


def probes_arrive(store: Store, instance: Json, port: int) -> bool:
    network = store.get(instance["networkInterfaces"][0]["subnetwork"])["network"]
    tags = instance.get("tags", {}).get("items", ())
    rules = [rule for rule in store.of_kind("firewalls") if rule["network"] == network and _applies(rule, tags, port)]
    rules.sort(key=lambda rule: (rule.get("priority", 1000), "allowed" in rule))  # of equals, a denial wins
    return all(any("allowed" in rule for rule in _covering(rules, probers)[:1]) for probers in _PROBERS)


def _applies(rule: Json, tags: Collection[str], port: int) -> bool:
    if rule.get("disabled") or rule.get("direction", "INGRESS") != "INGRESS":
        return False
    if "targetTags" in rule and not set(rule["targetTags"]) & set(tags):
        return False
    return any(
        int(span.partition("-")[0]) <= port <= int(span.rpartition("-")[2])
        for entry in rule.get("allowed") or rule.get("denied", ())
        if entry["IPProtocol"] in ("tcp", "all")
        for span in entry.get("ports", ["0-65535"])
    )


def _covering(rules: list[Json], probers: IPv4Network) -> list[Json]:
    return [rule for rule in rules if any(probers.subnet_of(IPv4Network(s)) for s in rule.get("sourceRanges", ()))]
