"""The deep check as the commands check, build, up, upgrade and inject offer it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from trustygen.cli.options import PATH, Option
from trustygen.cli.run import Run
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.pipeline import Build
from trustygen.errors import InputError, OperationError, TrustygenError
from trustygen.lab.deep.verdict import Unjudged, Verdict

if TYPE_CHECKING:
    from trustygen.cluster.fleet.releases import ReleaseChange


def deep_options(*, automatic: bool) -> Option:
    """The options --deep and --binaries. An `automatic` check runs without --deep where it can."""
    default = "only if their binaries are at hand" if automatic else "no"
    deep = click.option(
        "--deep/--no-deep",
        default=None if automatic else False,
        envvar="TRUSTYGEN_DEEP",
        help=f"Also have the real components judge the build. Default: {default}.",
    )
    binaries = click.option(
        "--binaries",
        metavar="DIR",
        type=PATH,
        envvar="TRUSTYGEN_BINARIES",
        help="The deep check's Kubernetes, and maybe etcd and the runtime. Default: the spec's, cached or fetched.",
    )

    return lambda command: deep(binaries(command))


def build_and_judge(run: Run, role: str, earlier: Sequence[Bundle] = (), backup: str | None = None) -> Build:
    """Build. With --deep, also judge a spec that the offline checks refuse, so that one run shows every mistake.

    A build that passes is then tried on what the `earlier` build stores, and on the `backup`.
    """
    if not run.deep:
        return run.build(role)
    from trustygen.lab.deep.check import check_refused  # loads cryptography

    try:
        build = run.build(role)
    except InputError as error:
        known = [*run.findings, *error.findings]
        with suppress(TrustygenError):
            if verdict := check_refused(run.spec_files, run.overrides, known, run.binaries, run.progress):
                _describe(run, verdict)
                run.findings += verdict.findings
        raise
    if earlier or backup is not None:
        _judge_on_data(run, build, earlier, backup)
    else:
        judge(run, build)
    return build


def _judge_on_data(run: Run, build: Build, earlier: Sequence[Bundle], backup: str | None) -> None:
    from trustygen.lab.deep.backup_trial import try_on_backup
    from trustygen.lab.deep.change_trial import check_rules, try_change
    from trustygen.lab.deep.check import check_build

    secrets = None if backup is None else run.secrets(build.cluster)
    verdict = check_build(build, run.binaries, run.progress)
    broken_rules = list(check_rules(build, earlier))
    if not verdict.ok or broken_rules:
        skipped = Unjudged("the build on stored data", "it has errors that come first")
        verdict = verdict.joined(Verdict(tuple(broken_rules), (), (skipped,), {}, remembered=True))
    else:
        if earlier:
            verdict = verdict.joined(try_change(build, earlier, run.binaries, run.progress))
        if secrets and backup is not None:
            verdict = verdict.joined(try_on_backup(build, secrets, backup, run.binaries, run.progress))
    _describe(run, verdict)
    run.note(verdict.findings)


def judge_change(run: Run, build: Build, changes: Sequence[ReleaseChange], masters: Collection[str]) -> None:
    """After `judge`, try the build on what the release that the `masters` run would have stored."""
    change = next((change for change in changes if set(change.machines) & set(masters)), None)
    if not (run.result.get("deep") and change) or change.effect in ("added", "removed"):
        return
    from trustygen.cli.changes import show  # loads the clients of Google
    from trustygen.lab.deep.change_trial import try_change, unjudged
    from trustygen.lab.deep.programs import OTHER_VERSION

    verdict = unjudged("the bucket no longer has the running release")
    try:
        if change.running:
            verdict = try_change(build, [change.running], run.binaries, run.progress, may_fetch=bool(run.deep))
    except OperationError as error:
        if run.deep:
            raise
        verdict = unjudged(error.findings[0].message)
    for key in ("judged", "not_judged"):
        run.result["deep"][key] += [each for each in verdict.as_json()[key] if each not in run.result["deep"][key]]
    run.result["deep"]["remembered"] &= verdict.remembered
    if verdict.judged and change.running:
        run.say(f"Judged the change from the running release {change.running.release_id}")
    _list_unjudged(run, verdict)
    findings = [finding for finding in verdict.findings if finding.code != OTHER_VERSION.name]
    run.note(findings)
    # The report comes only at the end, which is too late to say no.
    show(run, [f"! {finding.message}" for finding in findings], before_asking=True)


def judge(run: Run, build: Build) -> None:
    """Run the deep check, and stop on a mistake. Without --deep, a check that cannot run is only mentioned."""
    if run.deep is False:
        return
    from trustygen.lab.deep.check import check_build  # loads cryptography
    from trustygen.lab.deep.programs import OTHER_VERSION

    try:
        verdict = check_build(build, run.binaries, run.progress, may_fetch=bool(run.deep))
    except OperationError as error:
        if run.deep:
            raise
        run.result["deep"] = None
        reason = error.findings[0]
        run.say(f"The deep check did not run: {reason.message}{f'; {reason.hint}' if reason.hint else ''}.")
        return
    _describe(run, verdict)
    findings = list(verdict.findings)
    if not run.deep:  # or --strict would fail merely because a cache has been filled
        for finding in [finding for finding in findings if finding.code == OTHER_VERSION.name]:
            run.say(f"  note: {finding.message}")
            findings.remove(finding)
    run.note(findings)


def _describe(run: Run, verdict: Verdict) -> None:
    run.result["deep"] = verdict.as_json()
    versions = ", ".join(f"{name} {version}" for name, version in verdict.versions.items())
    when = " earlier" if verdict.remembered else ""
    run.say(f"Judged{when} by {versions}: {', '.join(verdict.judged) or 'nothing'}" if versions else "Judged nothing")
    _list_unjudged(run, verdict)


def _list_unjudged(run: Run, verdict: Verdict) -> None:
    for subject, reason in verdict.not_judged:
        run.say(f"  not judged: {subject}: {reason}")
