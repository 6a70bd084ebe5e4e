"""Finds settings that parse, but that the component refuses as it starts: unknown values, and conflicting pairs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trustygen.compiler.checks.flags.programs import Program
from trustygen.compiler.flagtables.values import parse_bool
from trustygen.compiler.plan.reservations import RESERVATIONS
from trustygen.compiler.spec.formats import parse_quantity
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding, Origin, did_you_mean

REFUSED_SETTING = Code(
    "refused-setting",
    cause="A setting has the right type, but the component refuses its value, alone or beside another, and exits.",
    cure="Give a value that the message allows, or add the setting that it asks for.",
)
KERNEL_DEFAULTS = Code(
    "kernel-defaults",
    cause="With protectKernelDefaults, kubelet exits unless certain sysctls already have the values that it wants.",
    cure="Set them under host.sysctls. If the image sets them, waive the finding.",
)

# Those that kubelet wants, and that are not the kernel's own defaults.
_KUBELET_SYSCTLS = {"vm.overcommit_memory": "1", "kernel.panic": "10", "kernel.panic_on_oops": "1"}
_TLS_VERSIONS = ("VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13")
# (flag, key of the configuration file) -> what it takes
_KUBELET_CHOICES = {
    ("cpu-manager-policy", "cpuManagerPolicy"): ("none", "static"),
    ("memory-manager-policy", "memoryManagerPolicy"): ("None", "Static"),
    ("topology-manager-policy", "topologyManagerPolicy"): ("none", "best-effort", "restricted", "single-numa-node"),
    ("topology-manager-scope", "topologyManagerScope"): ("container", "pod"),
    ("hairpin-mode", "hairpinMode"): ("promiscuous-bridge", "hairpin-veth", "none"),
}
_AUTHORIZATION_MODES = ("Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny")
_RESERVABLE = ("cpu", "memory", "ephemeral-storage", "pid")
_SIGNALS = (
    *("memory.available", "allocatableMemory.available", "pid.available"),
    *(f"{disk}.{what}" for disk in ("nodefs", "imagefs", "containerfs") for what in ("available", "inodesFree")),
)
_HEARTBEATS_PER_ELECTION = 5


class _Setting(NamedTuple):
    """A setting in force, from the command line or else from the configuration file."""

    subject: str
    value: object
    origin: Origin | None

    def refused(self, problem: str, hint: str | None = None) -> Finding:
        return REFUSED_SETTING.error(f"{self.subject} {problem}", self.origin, hint)

    def words(self) -> list[str]:
        items = self.value if isinstance(self.value, list | tuple) else str(self.value).split(",")
        return [str(item).strip() for item in items if item]

    def pairs(self, separator: str = "=") -> dict[str, str]:
        """The keys and values. An item without the separator is left out: bad-flag-value reports it."""
        if isinstance(self.value, Mapping):
            return {str(key): str(value) for key, value in self.value.items()}
        splits = (word.partition(separator) for word in self.words())
        return {key.strip(): value.strip() for key, found, value in splits if found}


def check_rules(program: Program) -> Iterator[Finding]:
    if program.component == "etcd":
        yield from _etcd(program)
        return
    kubernetes = program.cluster.kubernetes
    if not kubernetes.is_modern:
        return
    yield from _one_of(_setting(program, "tls-min-version", "tlsMinVersion"), _TLS_VERSIONS)
    if suites := _setting(program, "tls-cipher-suites", "tlsCipherSuites"):
        for suite in (word for word in suites.words() if not re.fullmatch(r"TLS_\w+", word)):
            yield suites.refused(f"has no suite {suite}", "use IANA's names, such as TLS_AES_128_GCM_SHA256")
    if program.component == "kubelet":
        yield from _kubelet(program, kubernetes)
    elif program.component == "kube-apiserver":
        yield from _apiserver(program)
    elif program.component == "kube-proxy":
        modes = ["iptables", "ipvs"]
        modes += ["userspace"] if kubernetes.has_userspace_proxy else []
        modes += ["nftables"] if kubernetes.has_nftables_proxy else []
        flag = "" if program.named("config") else "proxy-mode"  # its file overrides its flags
        yield from _one_of(_setting(program, flag, "mode"), tuple(modes))


def check_words(program: Program) -> Iterator[Finding]:
    """Report a value that is not among the words that `learn` found its flag to take."""
    ignores_flags = program.component == "kube-proxy" and program.named("config")
    for flag, words in program.table.words.items() if program.table and not ignores_flags else ():
        if given := _setting(program, flag):
            for word in given.words():
                yield from _one_of(given, tuple(words), word)


def check_kernel_defaults(program: Program) -> Iterator[Finding]:
    given = _setting(program, "protect-kernel-defaults", "protectKernelDefaults")
    sysctls = program.cluster.host.sysctls
    unset = [f"{name}: {value}" for name, value in _KUBELET_SYSCTLS.items() if sysctls.get(name) != value]
    if given and parse_bool(str(given.value)) and unset:
        message = f"with {given.subject} it exits unless its kernel settings are made for it, and the spec lacks some"
        yield KERNEL_DEFAULTS.warning(message, given.origin, f"add to host.sysctls: {', '.join(unset)}")


def _setting(program: Program, flag: str, key: str = "") -> _Setting | None:
    if settings := program.named(flag):
        if not (settings[-1].literal and program.table and flag in program.table.flags):
            return None
        # A flag that takes pairs adds up when it is repeated.
        adds_up = program.table.flags[flag] in ("pairs", "thresholds", "list")
        value = ",".join(setting.literal or "" for setting in (settings if adds_up else settings[-1:]))
        return _Setting(f"{program.component}'s --{flag}", value, settings[-1].origin())
    if program.config.get(key) in (None, ""):
        return None
    return _Setting(f"{program.component}'s {key}", program.config[key], program.config_origin(key))


def _number(given: _Setting | None, default: int) -> int:
    return int(str(given.value)) if given and re.fullmatch(r"0|-?[1-9][0-9]{0,18}", str(given.value)) else default


def _one_of(given: _Setting | None, choices: tuple[str, ...], word: str | None = None) -> Iterator[Finding]:
    if given and (text := word or str(given.value)) not in choices:
        yield given.refused(f"takes {' or '.join(choices)}, not {text!r}", did_you_mean(text, choices))


def _is_amount(text: str) -> bool:
    amount = parse_quantity(text)
    return amount is not None and amount >= 0


def _kubelet(program: Program, kubernetes: Version) -> Iterator[Finding]:
    for names, choices in _KUBELET_CHOICES.items():
        yield from _one_of(_setting(program, *names), choices)
    if not kubernetes.has_cloud_providers:
        yield from _one_of(_setting(program, "cloud-provider"), ("external",))
    if (pods := _setting(program, "max-pods", "maxPods")) and _number(pods, 0) < 0:
        yield pods.refused("cannot be below zero")
    if (size := _setting(program, "container-log-max-size", "containerLogMaxSize")) and not _is_amount(str(size.value)):
        yield size.refused(f"takes a quantity such as 50Mi, not {size.value!r}")
    yield from _image_collection(program)
    yield from _reservations(program)
    yield from _evictions(program)


def _image_collection(program: Program) -> Iterator[Finding]:
    low = _setting(program, "image-gc-low-threshold", "imageGCLowThresholdPercent")
    high = _setting(program, "image-gc-high-threshold", "imageGCHighThresholdPercent")
    percents = _number(low, 80), _number(high, 85)
    if (blamed := (low if percents[0] < 0 else high) or low) and not 0 <= percents[0] < percents[1] <= 100:
        problem = "leaves a low threshold of {}% and a high one of {}%".format(*percents)
        yield blamed.refused(problem, "both must be from 0 to 100, and the low one below the high one")


def _reservations(program: Program) -> Iterator[Finding]:
    reserves_cpu = _setting(program, "reserved-cpus", "reservedSystemCPUs") is not None
    for names in RESERVATIONS:
        if given := _setting(program, *names):
            for resource, amount in given.pairs().items():
                reserves_cpu |= resource == "cpu" and parse_quantity(amount) != 0
                if not resource.startswith("hugepages-"):
                    yield from _one_of(given, _RESERVABLE, resource)
                if not _is_amount(amount):
                    yield given.refused(f"takes a quantity for {resource}, such as 100m or 1Gi, not {amount!r}")
    policy = _setting(program, "cpu-manager-policy", "cpuManagerPolicy")
    if policy and policy.value == "static" and not reserves_cpu:
        yield policy.refused("cannot be static unless some CPU is reserved", "add the flag kube-reserved: cpu=500m")


def _evictions(program: Program) -> Iterator[Finding]:
    hard, soft = _setting(program, "eviction-hard", "evictionHard"), _setting(program, "eviction-soft", "evictionSoft")
    periods = _setting(program, "eviction-soft-grace-period", "evictionSoftGracePeriod")
    for given in filter(None, (hard, soft)):
        for signal, amount in given.pairs("<").items():
            if signal not in _SIGNALS:
                hint = did_you_mean(signal, _SIGNALS) or f"the signals are {', '.join(_SIGNALS)}"
                yield given.refused(f"has no signal {signal}", hint)
            elif not _is_amount(amount.removesuffix("%")):
                yield given.refused(f"takes a quantity or a percentage for {signal}, not {amount!r}")
            elif given is soft and amount not in ("0%", "100%") and not (periods and signal in periods.pairs()):
                hint = f"add the flag eviction-soft-grace-period: {signal}=1m30s"
                yield given.refused(f"needs a grace period for {signal}", hint)


def _apiserver(program: Program) -> Iterator[Finding]:
    if modes := _setting(program, "authorization-mode"):
        for mode in modes.words():
            yield from _one_of(modes, _AUTHORIZATION_MODES, mode)
    issuer, client = _setting(program, "oidc-issuer-url"), _setting(program, "oidc-client-id")
    if issuer and not client:
        yield issuer.refused("needs --oidc-client-id beside it")
    if client and not issuer:
        yield client.refused("needs --oidc-issuer-url beside it")
    if issuer and not str(issuer.value).lower().startswith("https://"):
        yield issuer.refused("must start with https://")


def _etcd(program: Program) -> Iterator[Finding]:
    heartbeat, election = _setting(program, "heartbeat-interval"), _setting(program, "election-timeout")
    interval, timeout = _number(heartbeat, 100), _number(election, 1000)
    if (blamed := election or heartbeat) and timeout < (least := _HEARTBEATS_PER_ELECTION * interval):
        problem = f"leaves an election timeout of {timeout} ms, less than {_HEARTBEATS_PER_ELECTION} heartbeats"
        yield blamed.refused(problem, f"set election-timeout to {least} or more")
