from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from trustygen.atomic import write_file
from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cli.target import target_of
from trustygen.cluster.kube.client import API_UNREACHABLE
from trustygen.cluster.verify.output import as_junit, tables, verdict
from trustygen.cluster.verify.run import verify
from trustygen.errors import MachineError, OperationError

_FILE = click.Path(path_type=Path, readable=False, dir_okay=False)


def _namespace(context: click.Context, option: click.Parameter, name: str) -> str:
    if not (name.isascii() and name.replace("-", "").isalnum() and name == name.lower()):
        raise click.BadParameter("a namespace has lowercase letters, digits and dashes")
    return name


@click.command("verify")
@click.option("--junit", metavar="FILE", type=_FILE, help="Also write the checks as JUnit XML.")
@click.option("--json", "json_file", metavar="FILE", type=_FILE, help="Also write everything as JSON.")
@click.option(
    "--pods",
    metavar="N",
    type=click.IntRange(1, 5000),
    help="How many test pods to start and time. Default: one per machine, on at most 20.",
)
@click.option(
    "--namespace", default="default", show_default=True, callback=_namespace, help="Where the test pods are to run."
)
@click.option(
    "--outside-name",
    metavar="NAME",
    default="metadata.google.internal",
    show_default=True,
    help="A name outside the cluster that pods must be able to resolve.",
)
@options.timeout(180, "For the whole test.", least=1)
@options.KUBECONFIG
@options.SERVER
@common()
def cli(
    run: Run, junit: Path | None, json_file: Path | None, kubeconfig: Path | None, server: str | None, **test: Any
) -> int:
    """Test the running cluster: nodes, controllers, pod start-up, Services, DNS and traffic between machines.

    Every failure is shown as it happens, and the test goes on. It removes what it created, and exits with 4 if a
    check has failed. In a folder with a kept rehearsal, it tests that.
    """
    with target_of(run) as target, target.kube(kubeconfig, server) as kube:
        nodes = target.expected_nodes(run.progress)
        result = verify(target.cluster, kube, expected_nodes=nodes, progress=run.progress, **test)
    run.findings += result.findings
    run.result.update(result.as_json())
    for line in tables(result):
        run.say(line)
    for line in verdict(result):
        run.say(click.style(line, fg="green" if result.ok else "red", bold=True))
    if junit:
        write_file(junit, as_junit(result))
    if json_file:
        report = {"ok": result.ok, "findings": [finding.as_json() for finding in result.findings], **result.as_json()}
        write_file(json_file, json.dumps(report, indent=2).encode() + b"\n")

    if result.checks[0].code == API_UNREACHABLE.name:
        return OperationError.exit_status
    if not result.ok:
        return MachineError.exit_status
    run.note([])
    return 0
