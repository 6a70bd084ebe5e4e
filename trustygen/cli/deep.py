"""The deep check as the commands check, build, up and inject offer it."""

from __future__ import annotations

from contextlib import suppress

import click

from trustygen.cli.options import PATH, Option
from trustygen.cli.run import Run
from trustygen.compiler.pipeline import Build
from trustygen.errors import InputError, OperationError, TrustygenError
from trustygen.lab.deep.verdict import Verdict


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


def build_and_judge(run: Run, role: str) -> Build:
    """Build. With --deep, also judge a spec that the offline checks refuse, so that one run shows every mistake."""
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
    judge(run, build)
    return build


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
    for subject, reason in verdict.not_judged:
        run.say(f"  not judged: {subject}: {reason}")
