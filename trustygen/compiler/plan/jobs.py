"""The job table. Units, log rotation, restarts and the agent all derive from it; agent/jobs.py has the work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from trustygen.compiler import layout
from trustygen.compiler.plan.daemons import kubelet_health_url, kubelet_root
from trustygen.compiler.plan.inputs import UserFiles
from trustygen.compiler.plan.model import Daemon, Job
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Role, Runtime


def built_in_jobs(role: Role, runtime: Runtime) -> list[Job]:
    """Our jobs and their order, without inputs and probes."""
    jobs = [
        Job("kube-release", "task", "Install the release that the metadata names", ()),
        Job("kube-prepare", "task", "Prepare the host, its network, disk, secrets and runtime", ("kube-release",)),
        Job("kube-download", "task", "Download Kubernetes, CNI plugins and images", ("kube-release",)),
        Job(runtime, "service", "The container runtime", ("kube-prepare",)),
        Job(
            "kube-images", "task", "Install Kubernetes and load its images", ("kube-prepare", "kube-download", runtime)
        ),
        Job("kubelet", "service", "The Kubernetes node agent", ("kube-images",)),
        Job("kube-proxy", "task", "Install and await the static pod of kube-proxy", ("kubelet",)),
        Job("kube-join", "task", "Join the cluster once its API answers", ("kubelet",)),
        Job("kube-health-monitor", "service", "Judge, heal and report on this machine", ("kube-release",)),
        Job("kube-update", "service", "Apply a new release or new secrets in place", ("kube-release",)),
    ]
    if role == "master":
        jobs.append(Job("kube-addons", "task", "Apply the add-ons", ("kubelet",)))
    return jobs


def job_table(
    cluster: Cluster,
    jobs: Iterable[Job],
    daemons: Mapping[str, Daemon],
    addon_paths: Iterable[str],
    files: UserFiles,
) -> tuple[Job, ...]:
    """`jobs`, which are in dependency order, with their inputs, probes and phases."""
    jobs, runtime, kubelet = list(jobs), cluster.runtime, daemons["kubelet"]
    inputs = {
        "kube-prepare": [layout.CNI_TEMPLATE, layout.SYSCTL_TABLE, layout.CA_CERTIFICATES, layout.SECRET_FILE_TABLE],
        "kube-download": [layout.ARTIFACT_TABLE],
        "kube-images": [layout.ARTIFACT_TABLE, layout.IMAGE_TABLE],
        "docker": [layout.SECCOMP_PROFILE] if cluster.os.init == "upstart" else [],
        "kubelet": [layout.KUBELET_KUBECONFIG, *files.named_by(f"{kubelet_root(kubelet)}/config.json")],
        "kube-proxy": [layout.HELD_KUBE_PROXY],
        "kube-addons": [layout.ADDON_TABLE, *addon_paths],
        "kube-health-monitor": [layout.AGENT, layout.RELEASE_ENV, layout.JOB_TABLE, layout.POD_TABLE],
        "kube-update": [layout.AGENT],
    }
    if cluster.kubernetes.can_replace_cloud_credentials:
        inputs["kubelet"].append(layout.CREDENTIAL_PROVIDERS)
    probes = {runtime: "runtime", "kubelet": kubelet_health_url(kubelet)}
    awaited = {runtime, "kubelet"}
    for job in reversed(jobs):
        if job.name in awaited:
            awaited.update(job.after)

    def completed(job: Job) -> Job:
        unit = layout.unit_path(cluster.os.init, job.name)
        drop_ins = f"{unit}.d" if cluster.os.init == "systemd" else f"/etc/init/{job.name}.override"
        paths = [*inputs.get(job.name, ()), *files.named_by(drop_ins, job.command, dict(job.environment))]
        if job.kind == "service" or job.user:
            paths.append(unit)
        if job.user:
            paths.append(layout.user_command_path(job.name))
            paths += files.programs_named_by(job.command)
        if daemon := daemons.get(job.name):
            paths += [layout.command_path(job.name), layout.DAEMON_CONFIGS[job.name], layout.CA_CERTIFICATES]
            paths += files.named_by(daemon.flags, daemon.config)
        return replace(
            job,
            inputs=tuple(sorted(set(paths))),
            probe=probes.get(job.name),
            phase="install" if job.kind == "task" and job.name in awaited else "run",
        )

    return tuple(map(completed, jobs))
