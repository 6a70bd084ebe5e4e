"""Refuses a step that would lack both a protection of the running cluster and its postponed successor."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from trustygen.cluster.fleet.proposal import Proposal
from trustygen.cluster.gce.machine_metadata import api_server_flags
from trustygen.cluster.upgrade.builds import BuiltStep
from trustygen.cluster.upgrade.variants import Postponed
from trustygen.findings import Code, Finding

PROTECTION_GAP = Code(
    "protection-gap",
    cause="The spec drops a setting for sign-in, authorization, audit, encryption or admission, and what may be its "
    "successor suits only later versions. The steps between would have neither.",
    cure="Upgrade in two parts: first with the former setting, to a version that takes the new one.",
)

# What the API server's flags look after, by their names.
_ADMISSION = "admission"
_SUBJECTS = {
    "sign-in": "oidc-|authentication-|anonymous-auth|token-auth-",
    "authorization": "authorization-",
    "audit": "audit-",
    "encryption": "encryption-",
    _ADMISSION: "(enable-)?admission-",
}
_SWITCHES = ("anonymous-auth", "authorization-mode", "enable-admission-plugins")  # each of their values counts


def check_protections(running_flags: Mapping[str, str], built: BuiltStep, proposal: Proposal) -> Iterator[Finding]:
    """Judge the next step, whose `proposal` this is, against the flags that the API server has now."""
    assert built.build
    flags = api_server_flags(built.build.bundles[0].cloud_config.decode())
    dropped = [(_subject_of(item), f"--{item}") for item in sorted(_items(running_flags) - _items(flags))]
    if any(setting.is_addon for setting in built.postponed):  # then only webhooks and policy bindings are deleted
        dropped += ((_ADMISSION, name) for release in proposal.releases for name in release.pruning.deleted)
    for setting in built.postponed:
        if names := [name for subject, name in dropped if subject and subject == _subject_of_setting(setting)]:
            message = f"{built.step.version.series} would run with neither {', '.join(names)} nor {setting.name}"
            yield PROTECTION_GAP.error(message, setting.origin, PROTECTION_GAP.cure)


def _items(flags: Mapping[str, str]) -> set[str]:
    switches = {f"{name}={value}" for name in _SWITCHES if name in flags for value in flags[name].split(",")}
    return switches | (flags.keys() - set(_SWITCHES))


def _subject_of(flag: str) -> str | None:
    return next((subject for subject, start in _SUBJECTS.items() if re.match(start, flag)), None)


def _subject_of_setting(setting: Postponed) -> str | None:
    return _ADMISSION if setting.is_addon else _subject_of(setting.name.removeprefix("kube-apiserver.flags."))
