"""A rehearsal's settings, which its processes share through a file."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from trustygen.atomic import write_file
from trustygen.errors import InputError, require_format
from trustygen.findings import Code
from trustygen.version import __version__

OTHER_VERSION_REHEARSAL = Code(
    "rehearsal-other-version",
    cause="Another version of trustygen started this folder's kept rehearsal, and only that one can talk to it.",
    cure="End it with `trustygen rehearse down`, and start a new one.",
)

FORMAT = 3  # earlier ones do not record `version`
MTU = 1460
DISK_MB = 768  # room for etcd twice, in a restore; a machine reads all of a blank disk before it formats it
PROJECT = "rehearsal"
ZONE = "us-central1-b"
BUCKET = "rehearsal"
STORAGE_PORT = 8080
COMPUTE_PORT = 8081
SECRET_MANAGER_PORT = 8082
PROXY_PORT = 3128
METADATA_NAME = "metadata.google.internal"
SEARCH_DOMAINS = (f"{ZONE}.c.{PROJECT}.internal", "google.internal")
EMULATION_SLOWDOWN = 6  # deadlines are this many times as long when virtual machines are emulated
ALL, ROLES = "all", ("master", "node")  # words for --vm
_FILE = "settings.json"


@dataclass(frozen=True)
class Settings:
    folder: str  # the user's
    cluster: str
    init: str
    rootfs: str
    binaries: str | None
    pool: str | None  # the one that the machine `node` belongs to; None in a fleet
    jobs: list[str]
    nodes: str
    pods: str
    pod_prefix: int
    master_address: str
    gateway: str
    metadata_address: str
    storage_address: str
    max_machines: int | None = None  # set only for a fleet
    spec_files: list[str] = field(default_factory=list)  # the -c and --set options that it was started with
    overrides: list[str] = field(default_factory=list)
    virtual: list[str] = field(default_factory=list)  # as given to --vm
    image: str | None = None  # the virtual machines' disk; without one, they boot `rootfs` with `kernel`
    kernel: str | None = None
    kvm: bool = False
    is_disk_crowded: bool = False  # the host's, when it started
    image_lacks_runtime: bool = False  # known only once the image has been opened
    proxy_url: str | None = None  # where the hub serves a proxy, if the spec has one
    systemd_rootfs: str | None = None  # for the new machines of a fleet that leaves upstart
    version: str = __version__  # of the trustygen that started it
    format: int = FORMAT

    @property
    def slowdown(self) -> int:
        """The factor for default timeouts."""
        return EMULATION_SLOWDOWN if self.virtual and not self.kvm else 1

    @property
    def is_fleet(self) -> bool:
        """Whether `up` makes the rehearsal's machines. Otherwise it is a pair, `master` and `node`."""
        return self.max_machines is not None

    def is_virtual(self, *names: str | None) -> bool:
        """Whether --vm chose a machine, given its name, role and pool."""
        return any(name in self.virtual for name in (ALL, *names))

    def for_init(self, init: str | None) -> Settings:
        """The settings of a machine with that init system."""
        if init == "systemd" and self.systemd_rootfs:
            return replace(self, init=init, rootfs=self.systemd_rootfs)
        return self

    def write(self, state: Path) -> None:
        write_file(state / _FILE, json.dumps(asdict(self), indent=2).encode())

    @classmethod
    def read(cls, state: Path) -> Settings:
        values = json.loads((state / _FILE).read_text())
        require_format(f"the rehearsal in {state}", values["format"], FORMAT)
        if values.get("version") != __version__:
            message = f"this rehearsal was started by another version of trustygen than {__version__}"
            hint = "end it with `trustygen rehearse down`, and start anew"
            raise InputError(OTHER_VERSION_REHEARSAL.error(message, hint=hint))
        return cls(**values)


def are_all_virtual(chosen: Collection[str]) -> bool:
    return ALL in chosen or all(role in chosen for role in ROLES)
