from __future__ import annotations

import time
from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cli.target import target_of
from trustygen.cluster.status.evidence import choose_machines, collect


@click.command("logs")
@options.INSTANCES
@options.out("FILE", "The .tar.gz to write, or a folder for it. Default: trustygen-logs-TIME.tar.gz.")
@options.KUBECONFIG
@options.SERVER
@common()
def cli(run: Run, instances: tuple[str, ...], out: Path | None, kubeconfig: Path | None, server: str | None) -> None:
    """Collect machines' evidence into one redacted archive.

    It takes each machine's report and serial console, and its logs if the API server is up. Of a large cluster it
    takes ten machines: the master, and first those that are not ready. In a folder with a kept rehearsal, it
    looks at that, and also reads the machines' own files.
    """
    if out is None or out.is_dir():
        out = (out or Path()) / time.strftime("trustygen-logs-%Y%m%d-%H%M%S.tar.gz")
    with target_of(run) as target:
        names = choose_machines(target, instances, run.progress)
        evidence = collect(target, names, kubeconfig, server, run.progress)
    evidence.write(out)
    run.result.update(path=str(out), instances=names, members=sorted(evidence.files))
    run.say(str(out))
    run.note(evidence.warnings)
