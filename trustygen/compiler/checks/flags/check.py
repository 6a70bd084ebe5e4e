"""Checks every flag of every component that a plan runs against that version's table."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.checks.flags.named_files import check_named_files
from trustygen.compiler.checks.flags.names import (
    LEARN_HINT,
    UNKNOWN_FLAG,
    UNVERIFIED_SETTING,
    check_config,
    check_gates,
    check_name,
    check_plugins,
)
from trustygen.compiler.checks.flags.programs import Program, Setting, programs_of
from trustygen.compiler.checks.flags.rules import check_kernel_defaults, check_rules, check_words
from trustygen.compiler.checks.flags.runtime import check_runtime
from trustygen.compiler.checks.flags.wiring import check_wiring
from trustygen.compiler.flagtables.history import removal_without_table
from trustygen.compiler.flagtables.table import Table
from trustygen.compiler.flagtables.values import NEEDS_NO_VALUE, parse_bool, wanted_instead
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

BAD_FLAG_VALUE = Code(
    "bad-flag-value",
    cause="The component cannot parse the flag's value, and would exit.",
    cure="Give a value of the type that the message names.",
)
DEPRECATED_FLAG = Code(
    "deprecated-flag",
    cause="The component accepts the flag but marks it as deprecated: it may do nothing, and an upgrade may refuse it.",
    cure="Use its successor, or delete it.",
)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for program in programs_of(cluster, plan):
        if program.table:
            yield from _check_flags(program, program.table)
            yield from check_gates(program, program.table)
            yield from check_plugins(program, program.table)
        else:
            yield from _check_without_table(program)
        # The tests hold our own settings to the checks below, so a build runs them only on the user's.
        if program.follows_spec and _has_settings(cluster, program.component):
            yield from check_config(program)
            refusals = list(check_rules(program))
            yield from refusals
            places = {finding.origin for finding in refusals}
            yield from (finding for finding in check_words(program) if finding.origin not in places)
            yield from check_named_files(program, plan)
            yield from check_wiring(program, plan)
            yield from check_kernel_defaults(program)
    if _has_settings(cluster, "kubelet") or _has_settings(cluster, cluster.runtime):
        yield from check_runtime(cluster, plan)


def _has_settings(cluster: Cluster, component: str) -> bool:
    return bool(cluster.components[component].flags or cluster.components[component].config)


def _check_flags(program: Program, table: Table) -> Iterator[Finding]:
    previous: Setting | None = None
    for setting in program.settings:
        name, ours = setting.name, setting.author == "trustygen"
        if name is None:
            yield from _check_stray_word(program, previous, setting)
        else:
            yield from check_name(
                program, UNKNOWN_FLAG, "flag", name, setting.origin, ours=ours or name in table.deprecated
            )
            yield from _check_value(program, setting, table.flags.get(name, "optional"))
            # An old tree is used as it is, and with the version that it was written for.
            in_old_tree = setting.author != "spec" and program.cluster.kubernetes.has_saltbase
            if name in table.deprecated and not ours and not in_old_tree:
                successors = " or ".join(f"--{other}" for other in table.deprecated[name])
                hint = f"use {successors}" if successors else "an upgrade may refuse it"
                if name in table.unsure:
                    hint += f"; it may already be gone: {LEARN_HINT}"
                yield DEPRECATED_FLAG.warning(f"--{name} is deprecated in {program}", setting.origin(), hint)
        previous = setting


def _check_value(program: Program, setting: Setting, kind: str) -> Iterator[Finding]:
    subject = f"{program.component}'s --{setting.name}"
    if setting.value is None and kind not in NEEDS_NO_VALUE:
        yield BAD_FLAG_VALUE.error(f"{subject} needs a value", setting.origin())
    elif setting.literal is not None and (wanted := wanted_instead(kind, setting.literal)):
        yield BAD_FLAG_VALUE.error(f"{subject} takes {wanted}, not {setting.literal!r}", setting.origin())


def _check_stray_word(program: Program, previous: Setting | None, word: Setting) -> Iterator[Finding]:
    if previous and previous.name and previous.value is None and parse_bool(word.value or "") is not None:
        message = f"{program.component} does not take {word.value!r} as the value of --{previous.name}"
        yield BAD_FLAG_VALUE.error(message, previous.origin(), f"join them: --{previous.name}={word.value}")


def _check_without_table(program: Program) -> Iterator[Finding]:
    for setting in program.settings:
        if hint := removal_without_table(program.component, program.series, setting.name or ""):
            yield UNKNOWN_FLAG.error(f"{program} has no flag --{setting.name}", setting.origin(), hint)
        elif setting.author == "spec":
            message = f"there is no flag table for {program}, so --{setting.name} is not checked"
            yield UNVERIFIED_SETTING.warning(message, setting.origin(), LEARN_HINT)
