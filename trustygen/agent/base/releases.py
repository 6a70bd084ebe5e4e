"""The releases that the machine keeps, and the secrets that it has stored."""

import os

from .keyring import Keyring, parse_secrets
from .machine import MASTER_DISK, STATE, Machine
from .system import flush, read_bytes, read_text, remove


class ReleaseFile:
    """A line of files.list."""

    def __init__(self, line: str) -> None:
        self.sha256, mode, readers, self.path = line.split(" ", 3)
        self.mode = int(mode, 8)
        self.readers = parse_readers(readers)


def parse_readers(column: str) -> "set[str]":
    """The jobs and static pods that restart when a file changes."""
    return set(column.split(",")) - {"-"}


class Release:
    def __init__(self, machine: Machine, release_id: str) -> None:
        self.id = release_id
        self._machine = machine
        self._folder = machine.path(STATE, "releases", release_id)

    @classmethod
    def named_in(cls, machine: Machine, name: str) -> "Release":
        """`name` is current or previous. The id is empty if there is no such release."""
        return cls(machine, read_text(machine.path(STATE, name)).strip())

    @property
    def is_kept(self) -> bool:
        return bool(self.id) and os.path.isdir(self._folder)

    def files(self) -> "list[ReleaseFile]":
        return [ReleaseFile(line) for line in read_text(self._folder + "/files.list").split("\n")[1:] if line]

    def paths(self) -> "set[str]":
        """Those of its files, and of the files that it makes from the user's secrets."""
        return {file.path for file in self.files()} | {row[3] for row in self.as_machine().table("secret-files", 4)}

    def content(self, path: str) -> "bytes | None":
        return read_bytes(self._folder + "/files" + path)

    def as_machine(self) -> Machine:
        """This machine with this release's settings and scripts, whichever release is installed."""
        return Machine(self._machine.root, self._machine.clock, self._folder + "/files")


def secrets_path(machine: Machine) -> str:
    return machine.path(MASTER_DISK if machine.is_master else STATE, "secrets")


def keyring_of(machine: Machine) -> Keyring:
    return Keyring(parse_secrets(read_text(secrets_path(machine))))


def replaced_secrets_path(machine: Machine) -> str:
    """The user's secrets from before an update. They stay in force until the new ones have passed the gate."""
    return secrets_path(machine) + ".replaced"


def forget_replaced_secrets(machine: Machine) -> None:
    path = replaced_secrets_path(machine)
    if os.path.exists(path):
        remove(path)
        flush(os.path.dirname(path))
