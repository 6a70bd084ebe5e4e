"""The scripts of machine/, and the files under /etc/trustygen that tell them what to do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from trustygen import layout
from trustygen.emit.quote import json_file, shell_variables, shell_word, toml_file
from trustygen.plan.defaults import as_arguments
from trustygen.plan.model import Artifact, Daemon, File
from trustygen.resources import data_folder
from trustygen.targets import Role

_MASTER_SCRIPTS = ("disk.sh", "etcd.sh", "kube-addons.sh")
_PROGRAMS = {"docker": "dockerd"}
_CONFIG_FILES: dict[str, tuple[str, Callable[[Any], bytes]]] = {
    "kubelet": (layout.KUBELET_CONFIG, json_file),
    "docker": (layout.DOCKER_CONFIG, json_file),
    "containerd": (layout.CONTAINERD_CONFIG, toml_file),
}
_OTHER_FILES = {
    "logrotate.conf": "/etc/logrotate.d/kubernetes",
    "sysctl.conf": "/etc/sysctl.d/99-zz-trustygen.conf",
    "guest-agent.cfg": "/etc/default/instance_configs.cfg.template",
}


@cache
def script_files(role: Role, legacy_scripts: tuple[str, ...]) -> tuple[File, ...]:
    files = []
    for source in sorted(data_folder("machine").iterdir()):
        if source.name in _OTHER_FILES:
            files.append(File(_OTHER_FILES[source.name], source.read_text(encoding="ascii").encode()))
        elif source.suffix == ".sh" and _is_wanted(source.name, role, legacy_scripts):
            # Text mode, because a checkout may have CRLF; the mode by content, because a wheel may lose it.
            content = source.read_text(encoding="ascii").encode()
            files.append(File(f"{layout.SCRIPTS}/{source.name}", content, 0o755 if content[:2] == b"#!" else 0o644))
    return tuple(files)


def _is_wanted(name: str, role: Role, legacy_scripts: tuple[str, ...]) -> bool:
    if name.startswith("legacy"):
        return name in legacy_scripts
    return role == "master" or name not in _MASTER_SCRIPTS


def release_env(values: Mapping[str, object]) -> File:
    return File(f"{layout.SETTINGS}/release.env", shell_variables(values))


def table(name: str, rows: Iterable[Sequence[str]]) -> File:
    """For the shell's `read`: only the last column may hold a space."""
    return File(f"{layout.SETTINGS}/{name}", "".join(" ".join(row) + "\n" for row in rows).encode())


def daemon_files(daemon: Daemon, programs: Sequence[Artifact]) -> list[File]:
    """The command line that job.sh runs, and the configuration file."""
    words = [
        _PROGRAMS.get(daemon.component, daemon.component),
        *(f'--{flag}="${fact}"' for flag, fact in daemon.fact_flags.items()),
        *map(shell_word, as_arguments(daemon.flags)),
    ]
    # Naming the program's digest makes this file change with it, so that an update restarts the daemon.
    text = "".join(f"# {artifact.kind} {artifact.digest}\n" for artifact in programs)
    text += "set -- " + " \\\n  ".join(words) + "\n"
    files = [File(f"{layout.SETTINGS}/{daemon.component}.command", text.encode())]
    if daemon.config:
        path, encode = _CONFIG_FILES[daemon.component]
        files.append(File(path, encode(daemon.config)))
    return files
