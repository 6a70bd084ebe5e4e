"""Turns a plan into the files of its machines."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from trustygen.compiler import layout
from trustygen.compiler.emit.jobs import job_files, job_table, logrotate_file, restarts_column
from trustygen.compiler.emit.programs import machine_file, program_files
from trustygen.compiler.plan.defaults import as_arguments
from trustygen.compiler.plan.identity import pool_table
from trustygen.compiler.plan.model import Artifact, Daemon, File, Job, Plan
from trustygen.compiler.plan.network import MTU
from trustygen.compiler.quoting import json_file, json_rows, shell_table, shell_variables, toml_file
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder

ADDON_TABLE_FORMAT = 1


def machine_files(cluster: Cluster, plan: Plan) -> tuple[File, ...]:
    """Every file, sorted by path. Two may have the same path until the checks have passed."""
    files = [
        *program_files(),
        File("/etc/default/instance_configs.cfg.template", machine_file("guest-agent.cfg")),
        File("/etc/sysctl.d/99-zz-trustygen.conf", machine_file("sysctl.conf")),
        *job_files(cluster.os.init, plan.jobs, cluster.monitor.kill_after),
        logrotate_file(plan.jobs),
        *daemon_files(plan.daemons["kubelet"], [a for a in plan.artifacts if a.kind == "kubernetes"]),
        *daemon_files(
            plan.daemons[cluster.runtime],
            [a for a in plan.artifacts if a.kind in ("runtime", "runc")],
            str(plan.settings["RUNTIME_FAULTS"]),
        ),
        *map(user_command_file, (job for job in plan.jobs if job.user)),
        *_tables(cluster, plan),
        *_host_files(plan),
        *(File(path, json_file(config)) for path, config in plan.configs.items()),
        *plan.files,
    ]
    readers = plan.readers()
    files = [replace(file, restarts=readers[file.path]) if file.path in readers else file for file in files]
    return tuple(sorted(files, key=lambda file: file.path))


def _tables(cluster: Cluster, plan: Plan) -> Iterator[File]:
    settings = {name: str(value).lower() if isinstance(value, bool) else value for name, value in plan.settings.items()}
    pods = sorted((pod for pod in plan.pods if pod.name), key=lambda pod: pod.path)
    yield File(layout.RELEASE_ENV, shell_variables(settings))
    yield File(layout.JOB_TABLE, job_table(plan.jobs, pods))
    yield File(layout.ARTIFACT_TABLE, shell_table((item.kind, item.digest, *item.urls) for item in plan.artifacts))
    yield File(layout.IMAGE_TABLE, shell_table(plan.images.items()))
    yield File(layout.POD_TABLE, shell_table((pod.namespace, pod.name, pod.probe or "-", pod.path) for pod in pods))
    if plan.cni:
        # The MTU is a number, so its placeholder stands without quotes.
        yield File(layout.CNI_TEMPLATE, json_file(plan.cni).replace(f'"{MTU}"'.encode(), MTU.encode()))
    if plan.group.is_master:
        yield File(layout.POOL_TABLE, json_rows(pool_table(cluster)))
        rows = [
            {"name": addon.name, "user": addon.user}
            | ({"path": addon.path} if addon.path else {"url": addon.url, "digest": addon.digest})
            | ({"namespace": addon.namespace} if addon.namespace else {})
            | ({"secret_keys": dict(addon.secret_keys)} if addon.secret_keys else {})
            for addon in plan.addon_files
        ]
        yield File(
            layout.ADDON_TABLE, json_rows({"format": ADDON_TABLE_FORMAT, "prune": cluster.prune_addons, "addons": rows})
        )


def _host_files(plan: Plan) -> Iterator[File]:
    if "docker" in plan.daemons and plan.daemons["docker"].config.get("seccomp-profile") == layout.SECCOMP_PROFILE:
        yield File(layout.SECCOMP_PROFILE, (data_folder("schemas") / "seccomp.json").read_text("ascii").encode())
    if plan.host.sysctls:
        yield File(layout.SYSCTL_TABLE, shell_table(plan.host.sysctls.items()))
    if plan.host.ca_certificates:
        yield File(layout.CA_CERTIFICATES, b"".join(plan.host.ca_certificates))
    if plan.secret_files:
        readers = plan.readers()
        rows = (
            (file.secret, f"{file.mode:04o}", restarts_column(readers.get(file.path, ())), file.path)
            for file in sorted(plan.secret_files, key=lambda file: file.path)
        )
        yield File(layout.SECRET_FILE_TABLE, shell_table(rows))


def user_command_file(job: Job) -> File:
    """The command file of a user's job. In a unit, each init system would expand the words in its own way.

    The variables are arguments of env, so that none is set in the shell that runs job.sh.
    """
    words = [shlex.quote(word) for word in job.command]
    if job.environment:
        # env would take a program with = in its name for one more variable.
        shield = ["/usr/bin/nice -n 0"] if "=" in job.command[0] else []
        words = ["/usr/bin/env", *(f"{name}={shlex.quote(value)}" for name, value in job.environment), *shield, *words]
    return File(layout.user_command_path(job.name), _command({}, words))


def daemon_files(daemon: Daemon, programs: Sequence[Artifact], faults: str = "") -> list[File]:
    """The command line that job.sh runs, and the configuration file."""
    words = [
        layout.PROGRAM_NAMES.get(daemon.component, daemon.component),
        *(f'--{flag}="${fact}"' for flag, fact in daemon.fact_flags.items()),
        *map(shlex.quote, as_arguments(daemon.flags)),
    ]
    # Naming the program's digest makes this file change with it, so that an update restarts the daemon.
    digests = "".join(f"# {artifact.kind} {artifact.digest}\n" for artifact in programs).encode()
    if faults:  # they decide between the image's own program and that one
        digests += f"# faults {hashlib.sha256(faults.encode()).hexdigest()[:16]}\n".encode()
    files = [File(layout.command_path(daemon.component), digests + _command(daemon.environment, words))]
    if daemon.config:
        path = layout.DAEMON_CONFIGS[daemon.component]
        files.append(File(path, (toml_file if path.endswith(".toml") else json_file)(daemon.config)))
    return files


def _command(environment: Mapping[str, str], quoted_words: Iterable[str]) -> bytes:
    return shell_variables(environment, "export ") + ("set -- " + " \\\n  ".join(quoted_words) + "\n").encode()
