"""The user-data, in the part of cloud-config that cloud-init 0.7.5 and today's both understand."""

from __future__ import annotations

import base64
import re
import shlex
from collections.abc import Collection, Sequence
from functools import lru_cache

from trustygen.compiler.emit.bundle import Deferred
from trustygen.compiler.emit.programs import BOOTSTRAP
from trustygen.compiler.layout import (
    ADDONS,
    CA_CERTIFICATES,
    MANIFESTS,
    MAX_USER_DATA_BYTES,
    RELEASE_ENV,
    RUN,
    SCRIPTS,
    SETTINGS,
    STATE,
    SYSTEMD_TARGET,
    unit_path,
)
from trustygen.compiler.plan.model import File
from trustygen.compiler.quoting import ascii_yaml_string
from trustygen.compiler.targets import Init

# Tells the agent that what it finds at these paths is ours, and not the image's.
DELIVERED = f"{STATE}/delivered"
_LIST_BYTES = 200  # of that file's entry, without the paths
_BOOTSTRAP = frozenset(f"{SCRIPTS}/{name}" for name in BOOTSTRAP)

_INDENT = " " * 6
_ASCII_TEXT = re.compile(rb"[\t\n\r -~]*")
_NOT_IN_A_BLOCK = ("\t", "\r", " \n", "\n\n\n\n")

# cloud-init's later stages parse its merged configuration again and again, and want only deferred files of it.
# It makes that file anew at each boot.
_MERGED = "/var/lib/cloud/instance/cloud-config.txt"
_DROP_WRITTEN_FILES = (
    f'grep -qs "^ *defer:" {_MERGED} || sed -i "/^write_files:/,/^[^ -]/{{/^write_files:/d;/^[^ -]/!d}}" {_MERGED}'
)

# write_files runs after bootcmd, so the units do not exist yet: a transient unit starts them when they do.
_START_UNITS = (
    "systemd-run --no-block --quiet --unit=trustygen-start --property=After=cloud-config.target"
    f" /bin/sh -c '{_DROP_WRITTEN_FILES}; systemctl daemon-reload && systemctl start --no-block trustygen.target'"
)


# Keeps what each of the paths in "$@" holds, before write_files replaces it, so that it can be put back.
_KEEP_ORIGINALS = (
    f"mkdir -p {STATE} && mkdir -p -m 700 {STATE}/originals && kept= && for path; do"
    f' grep -qsxF -e "$path" {STATE}/installed && continue;'
    f' copy={STATE}/originals$path; if [ -f "$path" ] || [ -L "$path" ]; then'
    f' [ -e "$copy" ] || [ -L "$copy" ] || cp -a --parents "$path" {STATE}/originals; fi;'
    f' printf \'%s\\n\' "$path" >>{STATE}/installed; kept=yes; done; [ -z "$kept" ] || sync'
)


def cloud_config(
    title: str, init: Init, release_id: str, files: Sequence[File], replacing: Collection[str], of_jobs: Collection[str]
) -> tuple[Deferred, tuple[str, ...]]:
    """The user-data, and the paths of the files that do not fit in it. The release has every file.

    `replacing` has the paths of the spec's `files`, and `of_jobs` those that the user's jobs bring.
    """
    shown = [file for file in files if not file.path.startswith(f"{SCRIPTS}/") or file.path in _BOOTSTRAP]
    needed = {*_BOOTSTRAP, RELEASE_ENV, CA_CERTIFICATES, unit_path(init, "kube-release"), SYSTEMD_TARGET}
    room = MAX_USER_DATA_BYTES - len(_head(title, init, release_id, ["/"] if replacing else [])) - _LIST_BYTES
    left_out = _too_large(shown, room, needed, of_jobs)
    held = [file for file in shown if file.path not in left_out]
    listed = "".join(f"{file.path}\n" for file in held if file.path not in replacing)
    delivered = File(DELIVERED, f"# cloud-init has written these\n{listed}".encode())
    head = _head(title, init, release_id, [file.path for file in held if file.path in replacing])
    # write_files stops at its first failure, so the user's files come last: none can keep ours from being written.
    ordered = (*(file for file in held if not file.origin), delivered, *(file for file in held if file.origin))
    return Deferred.joining(head, *map(entry, ordered)), tuple(sorted(left_out))


def _too_large(files: Sequence[File], room: int, needed: Collection[str], of_jobs: Collection[str]) -> set[str]:
    """The files to leave to the release: the user's before our own, and of each kind the largest first."""
    sizes = {file.path: len(file.content) if len(file.content) > room else _cost(file) for file in files}

    def importance(file: File) -> tuple[int, int]:
        is_users = bool(file.origin) or file.path.startswith(f"{ADDONS}/")
        is_plain = is_users and not file.path.startswith((MANIFESTS, SETTINGS))
        return 0 if is_plain else 1 if is_users or file.path in of_jobs else 2, -sizes[file.path]

    excess, left_out = sum(sizes.values()) - room, set()
    for file in sorted((file for file in files if file.path not in needed), key=importance):
        if excess > 0:
            left_out.add(file.path)
            excess -= sizes[file.path]
    # A large manifest may have made room for smaller files that were taken out before it.
    for path in sorted(left_out, key=lambda path: (sizes[path], path)):
        if excess + sizes[path] <= 0:
            left_out.remove(path)
            excess += sizes[path]
    return left_out


@lru_cache(maxsize=256)
def _cost(file: File) -> int:
    """The bytes that a file adds to the user-data: its entry, and its path in one of the two lists."""
    return len(entry(file)) + len(_INDENT + ascii_yaml_string(shlex.quote(file.path)))


def _head(title: str, init: Init, release_id: str, replacing: Sequence[str]) -> bytes:
    is_kept = f"test -d {STATE}/releases/{release_id}"
    commands = [
        f"mkdir -p {RUN} && echo {release_id} >{RUN}/user-data-release",
        f"{is_kept} || rm -f /var/lib/cloud/instance/sem/config_write_files",
    ]
    if replacing:
        commands.append(f"(set -- {shlex.join(sorted(replacing))}; {_KEEP_ORIGINALS})")
    if init == "systemd":
        commands.append(f"{{ {is_kept} && systemctl is-enabled --quiet trustygen.target; }} || {_START_UNITS}")
    head = [
        "#cloud-config",
        f"# trustygen release {release_id}",
        "# yamllint disable rule:line-length",
        f"# {title}",
        "---",
        "# write_files runs once per instance. bootcmd runs on every boot, and makes it run again for a new release.",
        "bootcmd:",
        *(f"  - {ascii_yaml_string(command)}" for command in commands),
        "write_files:\n",
    ]
    return "\n".join(head).encode("ascii")


@lru_cache(maxsize=256)  # pools share most of their files
def entry(file: File) -> bytes:
    """One item of write_files. Unquoted, cloud-init would take the mode 644 for a decimal number."""
    path = file.path if re.fullmatch(r"[\w./-]+", file.path, re.ASCII) else ascii_yaml_string(file.path)
    return f"  - path: {path}\n    permissions: '{file.mode:04o}'\n    {_content(file.content)}".encode("ascii")


def _content(content: bytes) -> str:
    # cloud-init 0.7.5 crashes on content that is not ASCII. gz+b64 would tie the bytes to a build of zlib.
    if not _ASCII_TEXT.fullmatch(content):
        return f"encoding: b64\n    content: {ascii_yaml_string(base64.b64encode(content).decode())}\n"
    text = content.decode("ascii")
    if not _suits_a_block(text):
        return f"content: {ascii_yaml_string(text)}\n"
    return "content: |\n" + "".join(f"{_INDENT}{line}\n" if line else "\n" for line in text.splitlines())


def _suits_a_block(text: str) -> bool:
    has_plain_ends = not text.startswith((" ", "\n")) and text.endswith("\n") and not text.endswith("\n\n")
    return has_plain_ends and not any(part in text for part in _NOT_IN_A_BLOCK)
