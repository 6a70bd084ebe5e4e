from __future__ import annotations

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cli.target import target_of
from trustygen.cluster.fleet.health import Health
from trustygen.cluster.status.display import overview, timeline
from trustygen.errors import MachineError, OperationError


@click.command("status")
@options.INSTANCES
@click.option("--wait", is_flag=True, help="Follow the machines until all are ready or one has failed.")
@options.timeout(900, "For --wait.")
@click.option("--timeline", "with_timeline", is_flag=True, help="Also show when each step began and how long it took.")
@common()
def cli(run: Run, instances: tuple[str, ...], wait: bool, timeout: float, with_timeline: bool) -> int:
    """Show how far each machine has come, and why it stopped.

    Needs neither SSH nor the API server. Exits with 4 if a machine has failed, has fallen silent or is missing,
    or if Google's health probes cannot reach it; with 3 if one cannot be asked; and with 5 if --wait runs out of time.
    In a folder with a kept rehearsal, it looks at that.
    """
    with target_of(run) as target:
        health = Health(target, target.machines(instances), [] if instances else target.managed_pools(), run.progress)
        try:
            health.observe(wait=wait, timeout=timeout)
        finally:
            statuses = health.machines.values()
            run.findings += health.request_errors
            run.result["machines"] = [status.as_json() for status in statuses]
            if statuses:
                run.say("\n".join(overview(statuses, [job.name for job in target.cluster.jobs])))
            for status in statuses:
                if with_timeline and status.report:
                    run.say("\n".join(["", f"{status.name}:", *timeline(status.report)]))

    run.findings += health.findings
    if health.has_failed:
        return MachineError.exit_status
    if health.is_incomplete:
        return OperationError.exit_status
    run.note([])
    return 0
