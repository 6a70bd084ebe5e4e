from __future__ import annotations

import time

import click

from trustygen.cli import options
from trustygen.cli.run import Run, common
from trustygen.cli.target import target_of
from trustygen.errors import MachineError, OperationError
from trustygen.findings import has_errors

_REHEARSAL_POLL_SECONDS = 0.5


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
    from trustygen.cluster.fleet.probes import await_probes, check_probes
    from trustygen.cluster.gce.compute import GUEST_READ_SECONDS
    from trustygen.cluster.status.discover import creation_failures
    from trustygen.cluster.status.display import ChangePrinter, overview, timeline
    from trustygen.cluster.status.etcd import quota_findings
    from trustygen.cluster.status.machine import MachineStatus
    from trustygen.cluster.status.wait import UNKNOWN, findings_of, look_at_each, wait_for_machines

    latest: dict[str, MachineStatus] = {}
    printer = ChangePrinter(run.progress.note)

    def follow(status: MachineStatus) -> None:
        latest[status.name] = status
        printer(status)

    with target_of(run) as target:
        compute = target.compute()
        inventory = target.machines(compute, instances)
        names, cluster, unreachable = inventory.names, target.cluster, inventory.unreachable
        interval = _REHEARSAL_POLL_SECONDS if target.rehearsal else GUEST_READ_SECONDS
        wait = wait and not (inventory.missing or inventory.unknown)
        started, of_pools, was_cut_short = time.monotonic(), [], False
        pools = [] if instances or target.rehearsal else list(cluster.node_groups.values())

        def remaining() -> float:
            return max(0, timeout - int(time.monotonic() - started))

        try:
            if pools:
                of_pools += creation_failures(compute, cluster, timeout if wait else 0, without=unreachable)
            if wait and not of_pools:
                latest |= wait_for_machines(compute, names, timeout=remaining(), on_change=follow, interval=interval)
                if pools:
                    await_probes(compute, cluster, pools, remaining(), run.progress)
            else:
                latest |= look_at_each(compute, names)
                of_pools += check_probes(compute, cluster, pools, unreachable).blocked
        except OperationError as error:  # the machines that can still be asked are shown beside it
            run.findings += error.findings
            latest |= look_at_each(compute, names)
            was_cut_short = True
        finally:
            latest |= {status.name: status for status in (*inventory.unknown, *inventory.missing)}
            run.result["machines"] = [status.as_json() for status in latest.values()]
            if latest:
                run.say("\n".join(overview(latest.values(), [job.name for job in target.cluster.jobs])))
            for status in latest.values():
                if with_timeline and status.report:
                    run.say("\n".join(["", f"{status.name}:", *timeline(status.report)]))

    of_quota = list(quota_findings(latest.values()))
    run.findings += [*of_pools, *findings_of(latest.values()), *of_quota]
    if of_pools or has_errors(of_quota) or any(status.outcome == "failed" for status in latest.values()):
        return MachineError.exit_status
    if was_cut_short or any(status.state == UNKNOWN for status in latest.values()):
        return OperationError.exit_status
    run.note([])
    return 0
