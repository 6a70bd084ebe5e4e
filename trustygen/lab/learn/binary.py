"""Runs a component's binary with arguments that make it exit before it starts serving."""

from __future__ import annotations

import os
import re
import struct
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from trustygen.artifacts.system_programs import run_program
from trustygen.compiler.targets import NO_CLOUD_PROBES
from trustygen.errors import InputError
from trustygen.findings import Code

CANNOT_LEARN = Code(
    "cannot-learn",
    cause="The folder holds no Kubernetes binary, or one that does not run here or does not answer as expected.",
    cure="Name a folder of binaries built for this machine. For a build that states no version, pass --kubernetes.",
)

# Last on a command line, this ends the process once all that stands before it has been parsed.
STOP = "--no-such-flag"
_TIMEOUT_SECONDS = 120
# Nothing else is passed on: etcd reads flags from its environment, and cloud libraries look for metadata servers.
_ENVIRONMENT = {**NO_CLOUD_PROBES, "GOGC": "off"}


@cache
def without_network() -> tuple[str, ...]:
    """The prefix that runs a command in an empty network namespace, where this user may make one."""
    for prefix in (("unshare", "--net"), ("unshare", "--map-root-user", "--net")):
        with suppress(OSError):
            if run_program(*prefix, "true").returncode == 0:
                return prefix
    return ()


class Binary:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # not resolved: hyperkube acts on the name of its link
        self.name = path.name

    def ask(self, *arguments: str) -> str:
        """Run it, and return its stdout and stderr. The arguments must make it exit."""
        environment = {"PATH": os.environ.get("PATH", os.defpath), **_ENVIRONMENT}
        try:
            done = run_program(*without_network(), self.path, *arguments, env=environment, timeout=_TIMEOUT_SECONDS)
        except OSError as error:
            raise self.failure(f"cannot be run: {error.strerror}") from error
        except subprocess.TimeoutExpired as error:
            raise self.failure(f"did not answer in {_TIMEOUT_SECONDS} s") from error
        return done.stdout.replace('\\"', '"')  # structured logs quote the message

    def failure(self, problem: str, hint: str | None = None) -> InputError:
        return InputError(CANNOT_LEARN.error(f"{self.path} {problem}", hint=hint))

    def may_know(self, names: Iterable[str]) -> list[str]:
        """The names that occur in the binary's string constants. Probing any other would waste a process."""
        words = self._words
        # Some names are put together from a prefix, so their end must do.
        return sorted(name for name in names if not words or "-".join(re.split("[-_]", name)[-3:]).encode() in words)

    @cached_property
    def _words(self) -> bytes:
        words = b" ".join(set(re.findall(rb"[\w.-]{3,}", self._constants()))).replace(b"_", b"-")
        return words if b"unknown" in words and b"feature-gates" in words else b""

    def _constants(self) -> bytes:
        """The .rodata section of a 64-bit little-endian ELF file; nothing for any other file.

        pyelftools refuses the section table that patchelf leaves in conda-forge's builds.
        """
        with suppress(OSError, struct.error, IndexError), self.path.open("rb") as stream:
            magic, start, size, count, names_index = struct.unpack("<6s34xQ10xHHH", stream.read(64))
            if magic != b"\x7fELF\x02\x01":
                return b""
            stream.seek(start)
            sections = [struct.unpack_from("<I20xQQ", stream.read(size)) for _ in range(count)]
            for name, offset, length in sections:
                stream.seek(sections[names_index][1] + name)
                if stream.read(8) == b".rodata\0":
                    stream.seek(offset)
                    return stream.read(length)
        return b""
