"""The job table in each of its forms: upstart jobs or systemd units, logrotate's file, and jobs.json."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from string import Template

from trustygen.compiler.layout import SCRIPTS, SYSTEMD_TARGET, unit_path
from trustygen.compiler.plan.model import File, Job, Pod
from trustygen.compiler.quoting import json_rows
from trustygen.compiler.targets import Init
from trustygen.data_folders import data_folder

JOB_TABLE_FORMAT = 1

# The pods of old saltbase trees write to files that match these.
_LOG_PATTERNS = ("/var/log/kube*.log", "/var/log/etcd*.log")
_ROTATION = ("su root root", "size 20M", "rotate 5", "compress", "copytruncate", "missingok", "notifempty")
# Unlike the event cloud-config, this comes on every boot, also while the metadata server is down.
_UPSTART_AT_BOOT = "stopped cloud-init"
_SYSTEMD_AT_BOOT = "cloud-config.target network-online.target"


def job_table(jobs: Sequence[Job], pods: Sequence[Pod]) -> bytes:
    job_columns = ("name", "kind", "after", "log", "inputs", "probe", "phase", "user")
    pod_columns = ("namespace", "name", "component", "probe", "needs", "inputs")
    return json_rows(
        {
            "format": JOB_TABLE_FORMAT,
            "jobs": [{column: getattr(job, column) for column in job_columns} for job in jobs],
            "pods": [{column: getattr(pod, column) for column in pod_columns} | {"manifest": pod.path} for pod in pods],
        }
    )


def restarts_column(names: Sequence[str]) -> str:
    """The readers of a file as one word, also where a pod's bad name has been waived."""
    return ",".join(re.sub(r"[^A-Za-z0-9._-]", "_", name) for name in names) or "-"


def logrotate_file(jobs: Sequence[Job]) -> File:
    # logrotate refuses a file that names a log twice.
    logs = [job.log for job in jobs if not any(fnmatchcase(job.log, pattern) for pattern in _LOG_PATTERNS)]
    lines = [
        "# The monitor runs this every few minutes. The daemons never reopen their logs, hence copytruncate.",
        " ".join((*_LOG_PATTERNS, *logs, "{")),
        *(f"    {setting}" for setting in _ROTATION),
        "}\n",
    ]
    return File("/etc/logrotate.d/kubernetes", "\n".join(lines).encode())


@lru_cache(maxsize=32)
def job_files(init: Init, jobs: tuple[Job, ...], kill_after: int) -> tuple[File, ...]:
    by_name = {job.name: job for job in jobs}
    if init == "upstart":
        return tuple(_upstart_job(job, by_name, kill_after) for job in jobs)
    return (
        *(_systemd_unit(job, by_name, kill_after) for job in jobs),
        _fill(SYSTEMD_TARGET, init, "trustygen.target", units=_units(list(by_name))),
        _fill("/etc/systemd/system.conf.d/trustygen.conf", init, "system.conf"),
        _fill("/etc/systemd/networkd.conf.d/trustygen.conf", init, "networkd.conf"),
        _fill("/etc/needrestart/conf.d/trustygen.conf", init, "needrestart.conf", jobs="|".join(by_name)),
    )


def _upstart_job(job: Job, jobs: Mapping[str, Job], kill_after: int) -> File:
    # Without RESULT=ok, `stopped` also fires when the task failed.
    events = [f"stopped {name} RESULT=ok" if jobs[name].kind == "task" else f"started {name}" for name in job.after]
    start_on = " and ".join(events) or _UPSTART_AT_BOOT
    values = _common_values(job, kill_after)
    return _fill(unit_path("upstart", job.name), "upstart", f"{job.kind}.conf", start_on=start_on, **values)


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
    path = unit_path("systemd", job.name)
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
