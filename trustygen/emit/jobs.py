"""One job graph, as upstart jobs or as systemd units."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from string import Template

from trustygen.layout import SCRIPTS
from trustygen.plan.model import File, Job
from trustygen.resources import data_folder
from trustygen.targets import Init

# Unlike the event cloud-config, this comes on every boot, also while the metadata server is down.
_UPSTART_AT_BOOT = "stopped cloud-init"
_SYSTEMD_AT_BOOT = "cloud-config.target network-online.target"


@cache
def job_files(init: Init, jobs: tuple[Job, ...], kill_after: int) -> tuple[File, ...]:
    by_name = {job.name: job for job in jobs}
    if init == "upstart":
        return tuple(_upstart_job(job, by_name, kill_after) for job in jobs)
    return (
        *(_systemd_unit(job, by_name, kill_after) for job in jobs),
        _fill("/etc/systemd/system/trustygen.target", init, "trustygen.target", units=_units(list(by_name))),
        _fill("/etc/systemd/system.conf.d/trustygen.conf", init, "system.conf"),
    )


def _upstart_job(job: Job, jobs: Mapping[str, Job], kill_after: int) -> File:
    # Without RESULT=ok, `stopped` also fires when the task failed.
    events = [f"stopped {name} RESULT=ok" if jobs[name].kind == "task" else f"started {name}" for name in job.after]
    start_on = " and ".join(events) or _UPSTART_AT_BOOT
    values = _common_values(job, kill_after)
    return _fill(f"/etc/init/{job.name}.conf", "upstart", f"{job.kind}.conf", start_on=start_on, **values)


def _systemd_unit(job: Job, jobs: Mapping[str, Job], kill_after: int) -> File:
    # Requires= would also restart this job whenever a service does, so services are only wanted.
    relations = {
        "Requires": _units([name for name in job.after if jobs[name].kind == "task"]),
        "Wants": _units([n for n in job.after if jobs[n].kind == "service"]) if job.after else "network-online.target",
        "After": _units(list(job.after)) or _SYSTEMD_AT_BOOT,
    }
    order = "\n".join(f"{key}={units}" for key, units in relations.items() if units)
    # A runtime's containers outlive its restart, and their cgroups are its own business.
    is_runtime = job.name in ("docker", "containerd")
    processes = "KillMode=process\nDelegate=yes\nTasksMax=infinity" if is_runtime else "KillMode=control-group"
    values = _common_values(job, kill_after)
    path = f"/etc/systemd/system/{job.name}.service"
    return _fill(path, "systemd", f"{job.kind}.service", order=order, processes=processes, **values)


def _common_values(job: Job, kill_after: int) -> dict[str, str]:
    command = f"{SCRIPTS}/job.sh {job.kind} {job.name}"
    return {"description": job.description, "command": command, "log": job.log, "kill_after": str(kill_after)}


def _units(names: list[str]) -> str:
    return " ".join(f"{name}.service" for name in names)


def _fill(path: str, init: Init, template: str, **values: str) -> File:
    return File(path, _template(init, template).substitute(values).encode())


@cache
def _template(init: Init, name: str) -> Template:
    return Template((data_folder(init) / name).read_text(encoding="ascii"))
