"""Converts validated values into a Cluster, and computes the defaults that depend on other keys.

A pool's or the master's `components` and `host` are laid over the cluster's.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

from trustygen.compiler.nested import KeyPath, dotted, merged
from trustygen.compiler.spec.attachments import CONFLICTING_KEYS, Attachments, Entry
from trustygen.compiler.spec.formats import seconds_of
from trustygen.compiler.spec.groups import InstanceOptions
from trustygen.compiler.spec.model import (
    Backup,
    Cluster,
    Component,
    CoreDns,
    Deadlines,
    Gce,
    Host,
    Master,
    Monitor,
    Network,
    Pool,
    Proxy,
    Waiver,
)
from trustygen.compiler.spec.target import pool_version, resolve_target
from trustygen.compiler.spec.validate import MISSING_KEY
from trustygen.compiler.spec.values import Values
from trustygen.errors import InputError
from trustygen.findings import Code, Origin
from trustygen.text import decode_text

FLAG_WITHOUT_VALUE = Code(
    "flag-without-value",
    cause="A flag has nothing after its colon. YAML reads that as null, which leaves the flag out.",
    cure='Write true to switch it on, "" to pass it empty, or null to drop our default.',
)
NOT_A_CERTIFICATE = Code(
    "not-a-certificate",
    cause="A file under host.ca_certificates holds no X.509 certificate, a damaged one, or a private key.",
    cure="Give the CA's certificate alone, in PEM or DER form. `openssl x509 -text -in FILE` shows what it holds.",
)

_DERIVED_OFFSET = 10
# Nodes take addresses from the start of the range, and a cluster that grows to three masters needs free ones.
_OFFSETS_FROM_END = {"second_address": -5, "third_address": -4, "balancer_address": -3}

_UNSET = Host({}, (), (), None)
_DER_START = b"\x30\x82"  # a sequence of 256 bytes to 64 KiB

SCOPE_PREFIX = "https://www.googleapis.com/auth/"
# Those of gcloud's aliases that are not the last part of their URL.
_SCOPE_ALIASES = {
    "compute-ro": "compute.readonly",
    "compute-rw": "compute",
    "logging-write": "logging.write",
    "monitoring-read": "monitoring.read",
    "monitoring-write": "monitoring.write",
    "service-control": "servicecontrol",
    "service-management": "service.management.readonly",
    "sql-admin": "sqlservice.admin",
    "storage-full": "devstorage.full_control",
    "storage-ro": "devstorage.read_only",
    "storage-rw": "devstorage.read_write",
    "trace": "trace.append",
    "userinfo-email": "userinfo.email",
}
_PLAIN_KEYS = ("image", "boot_disk_type", "service_account", "secure_boot", "spot", "local_ssds")


def to_cluster(values: Values, meant: set[KeyPath], folder: Path) -> Cluster:
    """Build the Cluster, treating rejected values as absent. `meant`: the keys that misspelt ones stand for.

    Labels, flags and gates are sorted, so that reordering a spec's lines replaces no machine.
    """
    spec = values.with_defaults()
    system, runtime, kubernetes = resolve_target(values, spec, meant)
    pools_known = not any(path[0] == "pools" and len(path) <= 2 for path in values.rejected | meant)
    attachments = Attachments(values, spec, pools_known=pools_known)
    network = _network(spec["network"])
    master, gce = _with_instance_options(spec["master"]), spec["gce"]
    zones = _distinct(gce["zones"])
    gce |= {"zones": zones, "zone": gce["zone"] or next(iter(zones), None)}
    # `up` makes nothing for an external master or with routes, and so no accounts.
    has_own_accounts = gce["service_account"] or master["external"] or network.mode == "routes"
    gce["iam"] = gce["iam"] or ("existing" if has_own_accounts else "managed")
    backup = master["backup"]
    host = _read_host(values, attachments, ("host",), spec["host"])
    typed_master: dict[str, Any] = {
        "address": _address(master["address"], network.nodes),
        **{key: _address(master[key], network.nodes, offset) for key, offset in _OFFSETS_FROM_END.items()},
        "names": _without_nulls(master["names"]),
        "backup": Backup(seconds_of(backup["every"]), backup["keep"]) if backup else None,
        "host": _read_host(values, attachments, ("master", "host"), master["host"], host),
    }

    def pool(name: str, entry: dict[str, Any]) -> Pool:
        own_host = _read_host(values, attachments, ("pools", name, "host"), entry["host"], host)
        entry = _with_instance_options(entry) | {"kubernetes": pool_version(values, spec, name, kubernetes)}
        return _pool(values, name, entry | {"host": own_host, "components": _pool_components(values, spec, name)})

    return Cluster(
        name=spec["name"],
        os=system,
        runtime=runtime,
        kubernetes=kubernetes,
        log_level=spec["log_level"],
        requires=spec["requires"],
        secrets_folder=attachments.secrets_folder() or folder / "secrets",
        certificate_lifetime=seconds_of(spec["certificate_lifetime"]),
        encrypt_secrets=spec["encrypt_secrets"],
        prune_addons=spec["prune_addons"],
        cloud_provider=spec["cloud_provider"],
        gce=Gce(**gce | {"api_networks": tuple(map(IPv4Network, _without_nulls(gce["api_networks"])))}),
        network=network,
        master=Master(**master | typed_master),
        pools={name: pool(name, entry) for name, entry in spec["pools"].items()},
        components=_cluster_components(values, spec),
        coredns=_coredns(spec["components"]["coredns"]),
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


def _distinct(items: list[str | None] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_without_nulls(items)))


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
        "zones": _distinct(entry["zones"]),
        "labels": dict(sorted(entry["labels"].items())),
        "taints": _without_nulls(entry["taints"]),
    }
    return Pool(name=name, **entry | typed)


def _cluster_components(values: Values, spec: Entry) -> dict[str, Component]:
    for name, entry in spec["components"].items():
        _warn_of_blank_flags(values, ("components", name), entry)
    return {name: _component(entry, spec["log_level"]) for name, entry in spec["components"].items()}


def _pool_components(values: Values, spec: Entry, pool: str) -> dict[str, Component]:
    """The settings of the components that a pool overrides, merged over the cluster's. A null still drops a default."""
    components = {}
    for name, entry in spec["pools"][pool]["components"].items():
        at = ("pools", pool, "components", name)
        if given := {key: value for key, value in entry.items() if values.locate((*at, key))}:
            _warn_of_blank_flags(values, at, entry)
            components[name] = _component(merged(spec["components"].get(name, {}), given), spec["log_level"])
    return components


def _coredns(entry: Entry) -> CoreDns:
    stubs = {domain: found for domain, given in sorted(entry["stub_domains"].items()) if (found := _distinct(given))}
    return CoreDns(entry["replicas"], _distinct(entry["upstreams"]), stubs)


def _warn_of_blank_flags(values: Values, at: KeyPath, entry: Entry) -> None:
    for flag in entry.get("flags", ()):
        if (node := values.nodes[(*at, "flags", flag)]).is_blank:
            hint = 'write true to switch it on, "" to pass it empty, or null to drop our default'
            values.findings.append(
                FLAG_WITHOUT_VALUE.warning(f"--{flag} has no value, so it is left out", node.origin, hint)
            )


def _component(entry: Entry, cluster_log_level: int) -> Component:
    return Component(
        cpurequest=entry.get("cpurequest"),
        memoryrequest=entry.get("memoryrequest"),
        log_level=cluster_log_level if entry.get("log_level") is None else entry["log_level"],
        debug=entry.get("debug", False),
        image=entry.get("image"),
        flags={
            flag: tuple(value for value in repeats or () if value is not None)
            for flag, repeats in sorted(entry.get("flags", {}).items())
        },
        feature_gates=dict(sorted(entry.get("feature_gates", {}).items())),
        config=entry.get("config", {}),
    )


def _read_host(
    values: Values, attachments: Attachments, at: KeyPath, entry: dict[str, Any], base: Host = _UNSET
) -> Host:
    """Read a `host` section over `base`: sysctls and proxy keys replace, modules and certificates add."""
    files = attachments.contents((*at, "ca_certificates"), entry["ca_certificates"], _certificates)
    sysctls = {name: " ".join(value.split()) for name, value in entry["sysctls"].items() if value is not None}
    return Host(
        sysctls=dict(sorted({**base.sysctls, **sysctls}.items())),
        modules=tuple(sorted({*base.modules, *filter(None, entry["modules"])})),
        ca_certificates=tuple(sorted({*base.ca_certificates, *(pem for file in files for pem in file)})),
        proxy=_proxy(values, (*at, "proxy"), entry["proxy"], base.proxy),
    )


def _proxy(values: Values, at: KeyPath, entry: dict[str, Any] | None, base: Proxy | None) -> Proxy | None:
    if entry is None:
        return base
    proxy = Proxy(entry["url"], base.exceptions if base else ()) if entry["url"] else base
    if proxy is None:
        if not any(path[-2:] == ("proxy", "url") for path in values.rejected):
            values.reject(at, MISSING_KEY.error(f"{dotted(at)} needs the key url", values.origin(*at)))
        return None
    if values.origin(*at, "except"):
        return replace(proxy, exceptions=tuple(sorted(set(filter(None, entry["except"])))))
    return proxy


def _certificates(path: Path, content: bytes, origin: Origin | None) -> list[bytes]:
    """The certificates in a file, re-encoded as PEM so that nothing else in it reaches a machine."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    is_der = content.startswith(_DER_START)
    text = "" if is_der else decode_text(content, str(path))
    if "PRIVATE KEY-----" in text:
        raise InputError(NOT_A_CERTIFICATE.error(f"{path} holds a private key", origin, "give the certificate alone"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some old roots have serial numbers that the library frowns on
            found = (
                [x509.load_der_x509_certificate(content)] if is_der else x509.load_pem_x509_certificates(text.encode())
            )
    except (ValueError, x509.InvalidVersion) as error:
        message = f"{path} holds no X.509 certificate, or a damaged one"
        raise InputError(NOT_A_CERTIFICATE.error(message, origin, "give it in PEM or DER form")) from error
    return [certificate.public_bytes(Encoding.PEM) for certificate in found]


def _with_instance_options(entry: dict[str, Any]) -> dict[str, Any]:
    """The entry with those keys gathered under `options`. All is sorted, so that reordering replaces no machine."""
    rest = dict(entry)
    instance = rest.pop("instance")
    scopes = (scope.removeprefix(SCOPE_PREFIX) for scope in filter(None, rest.pop("scopes")))
    options = InstanceOptions(
        **{key: rest.pop(key) for key in _PLAIN_KEYS if key in entry},
        scopes=tuple(sorted({SCOPE_PREFIX + _SCOPE_ALIASES.get(scope, scope) for scope in scopes})),
        accelerators=dict(sorted(rest.pop("accelerators", {}).items())),
        labels=dict(sorted(instance["labels"].items())),
        tags=tuple(sorted(set(filter(None, instance["tags"])))),
        metadata=dict(sorted(instance["metadata"].items())),
    )
    return rest | {"options": options}
