"""Orders the spec's `jobs` among ours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from trustygen.compiler import layout
from trustygen.compiler.plan.jobs import built_in_jobs
from trustygen.compiler.plan.model import Job
from trustygen.compiler.plan.network import proxy_environment
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster, UserJob
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, did_you_mean

JOB_NAME_TAKEN = Code(
    "job-name-taken",
    cause="An entry of `jobs` has the name of another entry, of one of trustygen's jobs or pods, or of a service or "
    "log of the system, whose files it would replace.",
    cure="Rename it. Two entries may share a name if no machine gets both.",
)
BAD_JOB_ORDER = Code(
    "bad-job-order",
    cause="An entry of `jobs` is ordered against a job that its machines do not have, would hold up the job that "
    "reports failures, or is part of a circle of jobs that wait for each other.",
    cure="Mend `after` or `before`, or narrow the job with `roles` or `pools`.",
)

_DEFAULT_AFTER = ("kube-prepare",)
# Without these a machine could neither say that the user's job has failed, nor take the release that mends it.
_NEVER_DELAYED = ("kube-release", "kube-health-monitor", "kube-update")
_RESERVED = frozenset((*layout.COMPONENTS, "kube-addons", "etcd-events", "runtime", "trustygen", "trustygen-start"))
# Units of the stock images that a boot or a login needs, and names of their logs in /var/log.
_SYSTEM_NAMES = frozenset(
    """acpid alternatives apparmor apport atd auth boot chrony cloud-config cloud-final cloud-init cloud-init-local
    cloud-init-nonet cloud-init-output console cron daemon dbus dmesg dpkg failsafe google google-accounts-daemon
    google-guest-agent google-network-daemon google-osconfig-agent google-shutdown-scripts google-startup-scripts
    hostname kern kmod logrotate mountall network-interface networking ntp procps rc rc-local rc-sysinit rcs resolvconf
    rsyslog shutdown snapd ssh sshd syslog systemd-journald systemd-logind systemd-modules-load systemd-networkd
    systemd-resolved systemd-sysctl systemd-timesyncd systemd-udevd udev udevtrigger ufw user""".split()  # noqa: SIM905
)


def ordered_jobs(cluster: Cluster, group: Group) -> list[Job]:
    """Our jobs and the group's own, each after those that it waits for. Raises InputError if they have no order."""
    jobs = {job.name: job for job in built_in_jobs(group.role, cluster.runtime)}
    entries = {index: entry for index, entry in enumerate(cluster.jobs) if group.gets(entry)}
    if not entries:
        return list(jobs.values())
    if problems := [*_taken_names(list(entries.values()), set(jobs))]:
        raise InputError(*problems)
    jobs |= {entry.name: _job(cluster, entry) for entry in entries.values()}
    if problems := [problem for index in entries for problem in _bad_references(cluster, group, index, set(jobs))]:
        raise InputError(*problems)
    for entry in entries.values():
        # A job of other machines need not wait here.
        for name in jobs.keys() & _resolved(cluster, entry.before):
            jobs[name] = replace(jobs[name], after=tuple(sorted({*jobs[name].after, entry.name})))
    return _in_order(jobs)


def _resolved(cluster: Cluster, names: Sequence[str]) -> list[str]:
    return [cluster.runtime if name == "runtime" else name for name in names]


def _job(cluster: Cluster, entry: UserJob) -> Job:
    # A variable of the user's also displaces our spelling of it in the other case.
    own = {name.lower() for name in entry.env}
    proxy = {name: value for name, value in proxy_environment(cluster).items() if name.lower() not in own}
    return Job(
        entry.name,
        entry.kind,
        f"The {entry.kind} {entry.name} of the cluster spec",
        after=tuple(sorted(set(_resolved(cluster, entry.after)))) or _DEFAULT_AFTER,
        command=entry.run,
        environment=tuple({**proxy, **entry.env}.items()),
        origin=entry.origin,
    )


def _taken_names(entries: Sequence[UserJob], ours: set[str]) -> Iterator[Finding]:
    first: dict[str, UserJob] = {}
    for entry in entries:
        if entry.name in ours or entry.name in _RESERVED:
            yield JOB_NAME_TAKEN.error(f"trustygen itself uses the name {entry.name}", entry.origin, "rename the job")
        elif entry.name in _SYSTEM_NAMES:
            message = f"the system has a service or a log named {entry.name}"
            yield JOB_NAME_TAKEN.error(message, entry.origin, "rename the job")
        elif (other := first.setdefault(entry.name, entry)) is not entry:
            message = f"the job at {other.origin} is also named {entry.name}"
            yield JOB_NAME_TAKEN.error(message, entry.origin, "rename one, or give the two different roles or pools")


def _bad_references(cluster: Cluster, group: Group, index: int, present: set[str]) -> Iterator[Finding]:
    entry = cluster.jobs[index]
    anywhere = {job.name for job in built_in_jobs("master", cluster.runtime)} | {job.name for job in cluster.jobs}
    for key, names in (("after", entry.after), ("before", entry.before)):
        for position, name in enumerate(_resolved(cluster, names)):
            origin = cluster.origin("jobs", index, key, position)
            if name not in anywhere:
                hint = did_you_mean(name, anywhere) or f"the jobs are {', '.join(sorted(anywhere)[:20])}"
                hint = "write runtime, which suits either" if name in ("docker", "containerd") else hint
                yield BAD_JOB_ORDER.error(f"this cluster has no job {name}", origin, hint)
            elif key == "after" and name not in present:
                message = f"{entry.name} would wait for ever on {group.name}, which has no job {name}"
                yield BAD_JOB_ORDER.error(message, origin, "give the two the same roles and pools")
            elif key == "before" and name in _NEVER_DELAYED:
                message = f"{name} cannot wait for {entry.name}: a machine needs it to report and mend a failure"
                yield BAD_JOB_ORDER.error(message, origin, "order the job before runtime or kubelet")


def _in_order(jobs: dict[str, Job]) -> list[Job]:
    """Sort the jobs by their dependencies, in an order that does not depend on that of the spec's list."""
    names = [*(name for name, job in jobs.items() if not job.user), *sorted(n for n, job in jobs.items() if job.user)]
    try:
        return [jobs[name] for name in TopologicalSorter({name: jobs[name].after for name in names}).static_order()]
    except CycleError as error:
        circle = error.args[1][::-1]
        blamed = next(jobs[name] for name in circle if jobs[name].user)
        message = f"these jobs wait for each other, so none starts: {' waits for '.join(circle)}"
        hint = "a job with no `after` waits for kube-prepare" if "kube-prepare" in circle else None
        raise InputError(BAD_JOB_ORDER.error(message, blamed.origin, hint)) from error
