"""Reports settings that a component accepts, but that disconnect it from the rest of the cluster."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.checks.flags.named_files import content_of, named_file
from trustygen.compiler.checks.flags.programs import Program, flag_origin
from trustygen.compiler.flagtables.values import parse_bool
from trustygen.compiler.layout import is_within
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.daemons import kubelet_daemon
from trustygen.compiler.plan.defaults import default_flags
from trustygen.compiler.plan.model import Plan
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Severity

BREAKS_WIRING = Code(
    "breaks-wiring",
    cause="A flag or key changes a port, path, address or credential on which other parts of the cluster depend.",
    cure="Use the spec's own key, which changes both ends. If you have supplied the other end yourself, waive it.",
)
IGNORED_FLAG = Code(
    "ignored-flag",
    cause="kube-proxy ignores most flags once it has a configuration file, which it gets when `config` is given.",
    cure="Move the setting under components.kube-proxy.config, or use flags alone.",
)

_ABSENT = object()
_DIFFER_BY_POOL = ("node-labels", "register-with-taints")
_LOG_FLAG = re.compile(r".*log.*|.*headers?|one-output|stderrthreshold")


class Dependency(NamedTuple):
    """How the cluster depends on one flag."""

    severity: Severity  # error: it cannot work; warning: it works if the user supplies the other end
    consequence: str
    advice: str = "delete the line"
    # Which other values are harmless. trustygen's own value always is.
    allows: Callable[[str], bool] = lambda value: False
    key: str | None = None  # the equivalent key of the configuration file, dotted
    implied: str | None = None  # the component's own default, where we rely on that


def _is(wanted: bool) -> Callable[[str], bool]:
    return lambda value: parse_bool(value) is not (not wanted)


def _lists(*wanted: str) -> Callable[[str], bool]:
    return lambda value: not set(wanted).isdisjoint(value.split(","))


def _authorizes_nodes(value: str) -> bool:
    modes = set(value.split(","))
    return "AlwaysAllow" in modes or {"Node", "RBAC"} <= modes


def _on_master_disk(value: str) -> bool:
    return value == "" or is_within(value, "/var/lib/etcd")


def _is_zero(value: str) -> bool:
    return not value.rstrip("smh").strip("0.")


def _serves(scheme: str, port: int) -> Callable[[str], bool]:
    return _lists(*(f"{scheme}://{host}:{port}" for host in ("127.0.0.1", "localhost", "0.0.0.0", "[::]")))


def _keys(flags: str, consequence: str) -> dict[str, Dependency]:
    return dict.fromkeys(flags.split(), Dependency("warning", consequence, "the machine has the usual file"))


def _health_port(port: int, key: str | None = None) -> Dependency:
    return Dependency("error", f"the machine asks port {port} whether it is healthy", key=key, implied=str(port))


_ON_LOOPBACK = Dependency(
    "error", "the machine asks 127.0.0.1 whether it is healthy", "use 0.0.0.0", _lists("127.0.0.1", "0.0.0.0", "::")
)
_CREDENTIALS = Dependency("warning", "our file holds its only credentials for the API", "see that yours has its own")
_SERVING = Dependency("warning", "logs and exec need a certificate of the cluster's CA, for the machine's address")
_NODE_NAME = Dependency(
    "error", "every machine would claim that one name, and the master knows each by its instance's name"
)
_EXITS = Dependency(
    "error", "it would exit in place of running", allows=lambda value: value == "" or parse_bool(value) is False
)
_SERVICE_RANGE = "the API's certificate and the DNS address derive from network.services"
_CLIENT = {
    "kubeconfig": _CREDENTIALS,
    "bind-address": _ON_LOOPBACK,
    "authorization-always-allow-paths": Dependency(
        "error", "the machine asks /healthz with no credentials", "keep /healthz in the list", _lists("/healthz", "/*")
    ),
    "write-config-to": _EXITS,
}
_SYSCTL = Dependency(
    "error",
    "kube-proxy is not privileged, so it exits when it tries to write that sysctl",
    "set it under host.sysctls",
    _is_zero,
)

DEPENDENCIES: Mapping[str, Mapping[str, Dependency]] = {
    "etcd": {
        "data-dir": Dependency("error", "only /var/lib/etcd is on the master's disk", allows=_on_master_disk),
        "wal-dir": Dependency(
            "error", "only /var/lib/etcd is on the master's disk", allows=_on_master_disk, implied=""
        ),
        "listen-client-urls": Dependency(
            "error",
            "kube-apiserver connects to https://127.0.0.1:2379",
            "keep that in the list",
            _serves("https", 2379),
        ),
        "listen-metrics-urls": Dependency(
            "error",
            "the machine asks http://127.0.0.1:2381 whether etcd is healthy",
            "keep that in the list",
            _serves("http", 2381),
        ),
        "config-file": Dependency("error", "with a file, etcd ignores every flag, ours included"),
        **dict.fromkeys(
            ("name", "initial-cluster", "initial-advertise-peer-urls"),
            Dependency("warning", "etcd exits unless its name and peer URL are those in --initial-cluster"),
        ),
        **_keys("cert-file key-file trusted-ca-file", "etcd and kube-apiserver trust only the etcd CA"),
    },
    "kube-apiserver": {
        "secure-port": Dependency("error", f"the firewall and every kubeconfig name port {layout.API_PORT}"),
        "bind-address": Dependency(
            "error",
            "the master reaches the API on loopback, and nodes at the master's address",
            allows=_lists("0.0.0.0", "::"),
            implied="0.0.0.0",
        ),
        "advertise-address": Dependency("warning", "pods reach the API at that address", "set master.address"),
        "service-cluster-ip-range": Dependency("error", _SERVICE_RANGE, "set network.services"),
        "authorization-mode": Dependency(
            "error", "nodes and the control plane get their rights from Node and RBAC", "keep both", _authorizes_nodes
        ),
        "anonymous-auth": Dependency(
            "error", "the master asks /readyz with no credentials", allows=_is(True), implied="true"
        ),
        "etcd-servers": Dependency("warning", "the cluster's data is in the master's own etcd"),
        **_keys("tls-cert-file tls-private-key-file", "machines trust only the cluster's CA, at the master's address"),
        **_keys("client-ca-file", "every component's certificate comes from the cluster's CA"),
        **_keys("etcd-cafile etcd-certfile etcd-keyfile", "etcd and kube-apiserver trust only the etcd CA"),
        **_keys(
            "kubelet-client-certificate kubelet-client-key", "logs and exec need a certificate that kubelets trust"
        ),
        **_keys("kubelet-certificate-authority", "that is how the API server verifies kubelets"),
        **_keys("service-account-key-file service-account-signing-key-file", "pods' tokens are signed with our key"),
    },
    "kube-controller-manager": {
        **_CLIENT,
        "secure-port": _health_port(10257),
        "use-service-account-credentials": Dependency(
            "error", "RBAC gives its rights to each controller's own account", allows=_is(True)
        ),
        "controllers": Dependency(
            "error",
            "a list runs only the controllers that it names, and pods need those of accounts and their tokens",
            "start the list with *, and leave serviceaccount and serviceaccount-token on",
            lambda value: all(
                not any(f"-{name}" in value.split(",") for name in names) and _lists("*", *names)(value)
                for names in (
                    ("serviceaccount", "serviceaccount-controller"),
                    ("serviceaccount-token", "serviceaccount-token-controller"),
                )
            ),
            implied="*",
        ),
        "service-cluster-ip-range": Dependency("warning", _SERVICE_RANGE, "set network.services", implied=""),
        **_keys("cluster-signing-cert-file cluster-signing-key-file", "the API trusts only the cluster's CA"),
        **_keys("root-ca-file", "pods verify the API with that file"),
        **_keys("service-account-private-key-file", "the API verifies tokens with our key"),
    },
    "kube-scheduler": {
        **_CLIENT,
        "secure-port": _health_port(10259),
        "config": Dependency(
            "warning",
            "with a file, it ignores --kubeconfig",
            "see that the file sets clientConnection.kubeconfig to /etc/kubernetes/kube-scheduler.kubeconfig",
        ),
    },
    "kube-proxy": {
        "kubeconfig": _CREDENTIALS._replace(key="clientConnection.kubeconfig"),
        "config": Dependency(
            "warning", "with a file, it ignores our flags", "put the keys under kube-proxy's `config`"
        ),
        "cluster-cidr": Dependency(
            "warning", "it tells pods' traffic by that range", "set network.pods", key="clusterCIDR"
        ),
        "hostname-override": _NODE_NAME,
        "healthz-port": _health_port(10256),
        "healthz-bind-address": _ON_LOOPBACK._replace(
            allows=lambda value: value.removesuffix(":10256").strip("[]") in ("127.0.0.1", "0.0.0.0", "::"),
            advice="use 0.0.0.0:10256",
            key="healthzBindAddress",
            implied="0.0.0.0",
        ),
        "conntrack-max-per-core": _SYSCTL._replace(key="conntrack.maxPerCore"),
        "conntrack-tcp-timeout-established": _SYSCTL._replace(key="conntrack.tcpEstablishedTimeout"),
        "conntrack-tcp-timeout-close-wait": _SYSCTL._replace(key="conntrack.tcpCloseWaitTimeout"),
        "cleanup": _EXITS,
        "write-config-to": _EXITS,
    },
    "kubelet": {
        "config": Dependency(
            "warning", "our file holds its DNS, authentication and static pods", "use kubelet's `config`"
        ),
        "kubeconfig": Dependency("warning", "the machine keeps its credentials in our file"),
        "bootstrap-kubeconfig": Dependency(
            "error", "the machine gets its credentials from a master, and no token opens the API", implied=""
        ),
        "tls-cert-file": _SERVING._replace(key="tlsCertFile"),
        "tls-private-key-file": _SERVING._replace(key="tlsPrivateKeyFile"),
        "pod-manifest-path": Dependency(
            "error",
            f"our static pods are in {layout.MANIFESTS}",
            "add your own under `pods`",
            lambda value: value.rstrip("/") == layout.MANIFESTS,
            "staticPodPath",
        ),
        "hostname-override": _NODE_NAME,
        "node-ip": Dependency("error", "every machine would claim that one address", allows=_lists("0.0.0.0")),
        "cluster-dns": Dependency(
            "warning", "CoreDNS answers at network.dns, not there", "set network.dns", key="clusterDNS"
        ),
        "cluster-domain": Dependency(
            "warning", "CoreDNS serves network.domain", "set network.domain", key="clusterDomain"
        ),
        "healthz-port": _health_port(10248, "healthzPort"),
        "healthz-bind-address": _ON_LOOPBACK._replace(key="healthzBindAddress", implied="127.0.0.1"),
        "register-node": Dependency(
            "error", "nothing else makes its Node", allows=_is(True), key="registerNode", implied="true"
        ),
        "node-labels": Dependency(
            "warning", "it replaces the labels of the role and the pool", "set pools.NAME.labels"
        ),
        "register-with-taints": Dependency(
            "warning", "it replaces the taints of the master and the pool", "set pools.NAME.taints"
        ),
        "client-ca-file": Dependency(
            "warning", "logs and exec need kubelet to trust the cluster's CA", key="authentication.x509.clientCAFile"
        ),
        "rotate-certificates": Dependency(
            "warning",
            "the machine still renews the certificate before it expires, and restarts kubelet for that",
            "delete the line; certificate_lifetime sets how often",
            _is(True),
            "rotateCertificates",
        ),
        "network-plugin": Dependency("error", "pods get their addresses from CNI"),
        "cni-bin-dir": Dependency("error", "the CNI plugins are in /opt/cni/bin", allows=_lists("/opt/cni/bin")),
        "cni-conf-dir": Dependency("warning", "our CNI configuration is in /etc/cni/net.d", implied="/etc/cni/net.d"),
        "cloud-provider": Dependency("warning", "the key cloud_provider sets this, with all that it needs", implied=""),
        "runonce": _EXITS._replace(key="runOnce"),
    },
}

# With --config, these are all the flags that kube-proxy still heeds, beside those for its logs.
READ_DESPITE_CONFIG_FILE = frozenset(
    ("config", "hostname-override", "master", "cleanup", "cleanup-ipvs", "init-only", "write-config-to", "v", "vmodule")
)


def check_wiring(program: Program, plan: Plan) -> Iterator[Finding]:
    cluster = program.cluster
    user = cluster.components[program.component]
    if not cluster.kubernetes.is_modern or cluster.master.external:
        return
    known = program.table.flags if program.table else {}
    flags = {name: values for name, values in user.flags.items() if name in known}
    if program.component == "kube-proxy" and program.named("config"):
        for name in [name for name in flags if name not in READ_DESPITE_CONFIG_FILE and not _LOG_FLAG.fullmatch(name)]:
            if flags.pop(name):
                message = f"kube-proxy ignores --{name}, because it has a configuration file"
                hint = "set it under components.kube-proxy.config"
                yield IGNORED_FLAG.warning(message, flag_origin(cluster, "kube-proxy", name), hint)
    if cluster.manifests is not None and program.component != "kubelet":
        return  # the user's own tree does its own wiring

    if flags.get("authorization-config"):  # the file takes the flag's place
        flags.pop("authorization-mode", None)
        if program.named("authorization-mode"):
            message = "kube-apiserver refuses --authorization-config beside --authorization-mode"
            hint = "set `authorization-mode: null`, and name Node and RBAC in the file"
            yield BREAKS_WIRING.error(message, flag_origin(cluster, program.component, "authorization-config"), hint)

    if program.component == "kube-scheduler" and _names_our_kubeconfig(program, plan):
        flags.pop("config", None)

    dependencies = DEPENDENCIES[program.component]
    touched = {
        name: dependency
        for name, dependency in dependencies.items()
        if name in flags or _lookup(user.config, dependency.key) is not _ABSENT
    }
    ours = _our_settings(program, plan, touched) if touched else {}
    for name, dependency in touched.items():
        if name in flags and (flags[name] or not dependency.key or name in default_flags(cluster, program.component)):
            subject, values, origin = f"--{name}", flags[name], flag_origin(cluster, program.component, name)
        elif dependency.key and (value := _lookup(user.config, dependency.key)) is not _ABSENT:
            subject, values = dependency.key, () if value is None else (_text(value),)
            origin = program.config_origin(*dependency.key.split("."))
        else:
            continue
        if _harmless(name, dependency, values, ours.get(name), known.get(name) == "list"):
            continue
        change = f"with {subject}={values[-1]}" if values else f"without {subject}"
        verb = "breaks" if dependency.severity == "error" else "may break"
        message = f"{program.component} {change} {verb} the cluster's wiring: {dependency.consequence}"
        hint = dependency.advice if values else "delete the line"
        if ours.get(name) and name not in _DIFFER_BY_POOL:  # equal findings are reported once
            hint += f"; trustygen sets it to {ours[name]}"
        yield Finding(dependency.severity, BREAKS_WIRING.name, message, origin, hint)


def _harmless(name: str, dependency: Dependency, values: tuple[str, ...], ours: str | None, adds_up: bool) -> bool:
    if not values:  # our flag is dropped
        return ours is None or dependency.implied is not None
    value = ",".join(values) if adds_up or name in ("node-labels", "service-account-key-file") else values[-1]
    if value in (ours, dependency.implied) or dependency.allows(value):
        return True
    if name == "register-with-taints" and ours is None:
        return True
    if name == "service-cluster-ip-range":  # a second range is for IPv6
        return value.split(",")[0] == ours
    return ours is not None and set(ours.split(",")) <= set(value.split(","))


def _our_settings(program: Program, plan: Plan, dependencies: Mapping[str, Dependency]) -> dict[str, str]:
    """The default value of each setting."""
    cluster = program.cluster
    if program.component != "kubelet":
        ranges = {"service-cluster-ip-range": str(cluster.network.services)}
        file = {"config": layout.KUBE_PROXY_CONFIG} if program.config else {}
        return {**ranges, **file, **default_flags(cluster, program.component)}
    silent = replace(cluster.components["kubelet"], flags={}, config={})
    daemon = kubelet_daemon(replace(cluster, components={**cluster.components, "kubelet": silent}), plan.group)
    in_file = {name: _lookup(daemon.config, dependency.key) for name, dependency in dependencies.items()}
    return {
        **{name: _text(value) for name, value in in_file.items() if value is not _ABSENT},
        **{name: values[-1] for name, values in daemon.flags.items()},
    }


def _names_our_kubeconfig(program: Program, plan: Plan) -> bool:
    """Whether the file of --config does what the flag --kubeconfig did."""
    if file := named_file(program, plan, "config"):
        with suppress(InputError):
            ours = default_flags(program.cluster, program.component)["kubeconfig"]
            return bool(_lookup(content_of(file), "clientConnection.kubeconfig") == ours)
    return False


def _lookup(config: Mapping[str, Any], key: str | None) -> Any:
    return value_at(config, *key.split("."), default=_ABSENT) if key else _ABSENT


def _text(value: Any) -> str:
    """A value of the configuration file, as its flag would have it."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
