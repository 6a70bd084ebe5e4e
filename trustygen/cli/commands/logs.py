from __future__ import annotations

import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cli.target import Target, target_of
from trustygen.compiler.layout import SCRIPTS, SECRETS_KEY
from trustygen.errors import OperationError, TrustygenError

if TYPE_CHECKING:
    from trustygen.cluster.gce.compute import Compute
    from trustygen.lab.rehearse.kept import Kept

_MOST_MACHINES = 10
_COLLECT_SECONDS = 120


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
    from trustygen.cluster.status.evidence import Evidence, from_api, from_compute, from_machine
    from trustygen.cluster.status.secret_mask import SecretMask

    if out is None or out.is_dir():
        out = (out or Path()) / time.strftime("trustygen-logs-%Y%m%d-%H%M%S.tar.gz")
    with target_of(run) as target:
        compute = target.compute()
        names = target.machines(compute, instances).names
        if not instances and len(names) > _MOST_MACHINES:
            run.progress.note(f"taking {_MOST_MACHINES} of {len(names)} machines; name others with --instance")
            names = _least_ready(compute, names)
        jobs = [job.name for job in target.cluster.jobs]
        evidence = Evidence(SecretMask(_known_secrets(target, compute, names)))
        for name in names:
            with run.progress.task(f"collecting from {name}"):
                from_compute(evidence, compute, name, jobs)
                if target.rehearsal:
                    from_machine(evidence, name, partial(_collect, target.rehearsal, name))
        with evidence.source("what the API server knows"), target.kube(kubeconfig, server) as kube:
            evidence.add_json("api-version.json", kube.get("/version"))
            for name in names:
                with run.progress.task(f"asking the API about {name}"):
                    from_api(evidence, kube, name, jobs)

    evidence.write(out)
    run.result.update(path=str(out), instances=names, members=sorted(evidence.files))
    run.say(str(out))
    run.note(evidence.warnings)


def _known_secrets(target: Target, compute: Compute, names: list[str]) -> set[bytes]:
    """The user's secrets, from the folder and from the machines' metadata, as far as either can be read."""
    from trustygen.cluster.gce.compute import metadata_of
    from trustygen.cluster.secrets.value import USER_PREFIX, parse_value

    found = set()
    # Not through open_secrets: a damaged folder must not stop `logs`, nor leave its secrets unmasked.
    for path in target.secrets.glob(f"{USER_PREFIX}*"):
        with suppress(OSError):
            found.add(path.read_bytes())
    for name in names:
        with suppress(TrustygenError):
            files = parse_value(metadata_of(compute.find_instance(name) or {}).get(SECRETS_KEY, "")) or {}
            found |= {content for entry, content in files.items() if entry.startswith(USER_PREFIX)}
    return found


def _least_ready(compute: Compute, names: list[str]) -> list[str]:
    from trustygen.cluster.status.wait import look_at_all

    statuses = look_at_all(compute, names[1:], {})
    rest = sorted(names[1:], key=lambda name: ("failed", "pending", "ready").index(statuses[name].outcome))
    return [names[0], *rest][:_MOST_MACHINES]


def _collect(rehearsal: Kept, name: str) -> bytes:
    from trustygen.cluster.status.evidence import EVIDENCE_MISSING

    try:
        done = rehearsal.run(name, ["sh", f"{SCRIPTS}/collect.sh"], timeout=_COLLECT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise OperationError(EVIDENCE_MISSING.error(f"collect.sh took over {_COLLECT_SECONDS} s")) from error
    if done.returncode:
        raise OperationError(EVIDENCE_MISSING.error(f"collect.sh failed: {done.stderr.decode(errors='replace')}"))
    return done.stdout
