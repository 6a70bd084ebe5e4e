"""Writes what is needed to diagnose this machine to stdout, as a redacted .tar.gz. It takes no key or kubeconfig."""

import glob
import io
import os
import sys
import tarfile

from ..base.machine import MANIFESTS, RUN, SETTINGS, STATE, Machine
from ..base.redactor import Redactor
from ..base.system import Usage, read_text, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_MOST_BYTES, _COMMAND_SECONDS = 500000, 5
_FILES = (
    "/var/log/kube*.log",
    "/var/log/cloud-init*.log",
    "/var/log/upstart/kube*.log",
    "/var/log/containers/*_kube-system_*.log",
    SETTINGS + "/release.env",
    SETTINGS + "/jobs.json",
    STATE + "/current",
    STATE + "/facts.env",
    RUN + "/steps/*",
    RUN + "/starts/*",
    MANIFESTS + "/*",
    "/etc/os-release",
    "/proc/swaps",
    "/proc/meminfo",
    "/proc/mounts",
)
_COMMANDS = {
    "uname": "uname -a",
    "df": "df -P",
    "processes": "ps -eo pid,ppid,stat,etime,rss,comm",
    "addresses": "ip address",
    "routes": "ip route",
    "iptables": "iptables-save",
    "dmesg": "dmesg",
}
_COMMANDS_OF = {
    "upstart": {"jobs": "initctl list"},
    "systemd": {"jobs": "systemctl --no-pager --all list-units kube* {RUNTIME}* cloud-*"},
    "docker": {
        "containers": "docker --host unix://{RUNTIME_SOCKET} ps --all",
        "images": "docker --host unix://{RUNTIME_SOCKET} images",
    },
    "containerd": {
        "containers": "ctr --address {RUNTIME_SOCKET} --namespace k8s.io tasks list",
        "images": "ctr --address {RUNTIME_SOCKET} --namespace k8s.io images list --quiet",
    },
}


def collect(machine: Machine) -> None:
    """Nothing goes through the disk, which may be full."""
    if sys.stdout.isatty():
        raise Usage("collect.sh >evidence.tar.gz")
    redact = Redactor(machine)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|gz") as archive:
        for name, text in _evidence(machine):
            content, member = redact(text).encode(), tarfile.TarInfo("." + name)
            member.size, member.mtime = len(content), int(machine.clock.time())
            archive.addfile(member, io.BytesIO(content))


def _evidence(machine: Machine) -> "Iterator[tuple[str, str]]":
    patterns = _FILES + tuple(job.log for job in machine.jobs)
    for path in sorted({path for pattern in patterns for path in glob.glob(machine.path(pattern))}):
        if os.path.isfile(path):
            yield path[len(machine.root) :], read_text(path, _MOST_BYTES)
    commands = dict(_COMMANDS, **dict(_COMMANDS_OF[machine["INIT"]], **_COMMANDS_OF[machine["RUNTIME"]]))
    for name, command in sorted(commands.items()):
        result = run([word.format(**machine.settings) for word in command.split()], _COMMAND_SECONDS)
        yield "/commands/" + name, (result.output + result.errors)[-_MOST_BYTES:]
