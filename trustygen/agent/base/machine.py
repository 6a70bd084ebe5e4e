"""This machine's settings, job table and folders, as its release and its boot have left them."""

import json
import os
import re
import shlex

from .system import Clock, file_version, read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCRIPTS = "/opt/trustygen"
SETTINGS = "/etc/trustygen"
STATE = "/var/lib/trustygen"
RUN = "/run/trustygen"
PKI = "/etc/kubernetes/pki"
MANIFESTS = "/etc/kubernetes/manifests"
BIN = "/opt/kubernetes/bin"
MASTER_DISK = "/mnt/master-pd"
BACKUP_LINES, ETCD_LINES = RUN + "/monitor/backup", RUN + "/monitor/etcd"  # what the report says of each
PAUSED = RUN + "/paused"
UPDATING = RUN + "/updating"  # empty on the way forward, and `back` in a rollback
RESTORING = RUN + "/restoring"


class Job:
    """A row of the job table."""

    def __init__(self, row: "dict[str, Any]") -> None:
        self.name = str(row["name"])
        self.is_service = bool(row["kind"] == "service")
        self.after = [str(name) for name in row["after"]]
        self.log = str(row["log"])
        self.probe = str(row["probe"] or "")
        self.installs = bool(row["phase"] == "install")
        self.is_users = bool(row["user"])


class StaticPod:
    """A row of the job table's pods."""

    def __init__(self, row: "dict[str, Any]") -> None:
        self.namespace = str(row["namespace"])
        self.name = str(row["name"])
        self.manifest = str(row["manifest"])
        self.component = str(row["component"] or "")
        self.probe = str(row["probe"] or "")
        self.needs = [str(name) for name in row["needs"]]


def shell_variables(text: str) -> "dict[str, str]":
    return {name: value for name, _, value in (word.partition("=") for word in shlex.split(text))}


class Machine:
    """`root` stands for `/`. `release_root` is where the settings and scripts are: `root`, or a kept release."""

    def __init__(self, root: str = "", clock: "Clock | None" = None, release_root: "str | None" = None) -> None:
        self.root = root
        self.clock = clock or Clock()
        self._release_root = root if release_root is None else release_root
        self._loaded = []  # type: list[tuple[int, ...]]
        self.settings = {}  # type: dict[str, str]
        self.jobs = []  # type: list[Job]
        self.pods = []  # type: list[StaticPod]
        self.refresh()

    def refresh(self) -> None:
        """Read the settings again if they have changed. While they are damaged, the last good ones stand."""
        paths = [self.settings_file("release.env"), self.path(STATE, "facts.env"), self.settings_file("jobs.json")]
        versions = [file_version(path) for path in paths]
        if versions == self._loaded:
            return
        self._loaded = versions
        try:
            self.settings = dict(self.settings, **shell_variables("\n".join(map(read_text, paths[:2]))))
            table = json.loads(read_text(paths[2]))
            self.jobs, self.pods = [Job(row) for row in table["jobs"]], [StaticPod(row) for row in table["pods"]]
        except (KeyError, TypeError, ValueError):
            return

    def __getitem__(self, name: str) -> str:
        """A value of release.env or facts.env; empty if there is none."""
        return self.settings.get(name, "")

    def number(self, name: str) -> int:
        return int(self.settings[name])

    def path(self, *parts: str) -> str:
        return self.root + "/".join(parts)

    def settings_file(self, name: str) -> str:
        return "{}{}/{}".format(self._release_root, SETTINGS, name)

    def table(self, name: str, columns: int) -> "list[list[str]]":
        """A settings file with a row per line, in which only the last column may hold a space."""
        return [line.split(" ", columns - 1) for line in read_text(self.settings_file(name)).split("\n") if line]

    def job(self, name: str) -> Job:
        return next(job for job in self.jobs if job.name == name)

    @property
    def is_master(self) -> bool:
        return self["ROLE"] == "master"

    @property
    def asks_master(self) -> bool:
        """Whether it gets its credentials from a master, as every node does unless its master is not ours."""
        return bool(self["MASTER_ADDRESSES"])

    @property
    def has_external_master(self) -> bool:
        return not (self.is_master or self.asks_master)

    @property
    def minor(self) -> int:
        return minor_of(self["KUBERNETES_VERSION"])

    @property
    def is_legacy(self) -> bool:
        """Whether it runs a saltbase tree of Kubernetes 1.9 or older, or joins a master that is not ours."""
        return "KUBERNETES_MINOR" in self.settings

    @property
    def boot_id(self) -> str:
        return read_text("/proc/sys/kernel/random/boot_id").strip()

    @property
    def is_updating(self) -> bool:
        """Whether an update or a restore is restarting things."""
        return os.path.exists(self.path(UPDATING)) or os.path.exists(self.path(RESTORING))

    @property
    def paused_until(self) -> int:
        """The uptime at which the operator's pause ends; 0 if there is none in force."""
        text = read_text(self.path(PAUSED)).strip()
        return int(text) if text.isdigit() and int(text) > self.clock.uptime() else 0

    def script(self, name: str, *arguments: str) -> "list[str]":
        return ["sh", "{}{}/{}".format(self._release_root, SCRIPTS, name)] + list(arguments)

    @property
    def script_environment(self) -> "dict[str, str]":
        root = self._release_root
        return {"TRUSTYGEN_ROOT": self.root, "SCRIPTS": root + SCRIPTS, "SETTINGS": root + SETTINGS}


def minor_of(version: str) -> int:
    """34 for v1.34.3."""
    return int(version.split(".")[1])


def numbers_of(version: str) -> "tuple[int, ...]":
    return tuple(map(int, re.findall(r"\d+", version)))
