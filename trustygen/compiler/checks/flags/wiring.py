"""Reports settings that a component accepts, but that disconnect it from the rest of the cluster."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trustygen.compiler import layout
from trustygen.compiler.checks.flags.dependencies import DEPENDENCIES, READ_DESPITE_CONFIG_FILE, Dependency
from trustygen.compiler.checks.flags.named_files import content_of, named_file
from trustygen.compiler.checks.flags.programs import Program, flag_origin
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.daemons import kubelet_daemon
from trustygen.compiler.plan.defaults import default_flags
from trustygen.compiler.plan.model import Plan
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Origin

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
        if not _harmless(name, dependency, values, ours.get(name), known.get(name) == "list"):
            yield _finding(program, dependency, subject, values, ours.get(name), origin)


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


def _finding(
    program: Program,
    dependency: Dependency,
    subject: str,
    values: tuple[str, ...],
    ours: str | None,
    origin: Origin | None,
) -> Finding:
    change = f"with {subject}={values[-1]}" if values else f"without {subject}"
    verb = "breaks" if dependency.severity == "error" else "may break"
    message = f"{program.component} {change} {verb} the cluster's wiring: {dependency.consequence}"
    hint = dependency.advice if values else "delete the line"
    if ours and subject.removeprefix("--") not in _DIFFER_BY_POOL:  # equal findings are reported once
        hint += f"; trustygen sets it to {ours}"
    return Finding(dependency.severity, BREAKS_WIRING.name, message, origin, hint)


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
