"""The user-data, in the part of cloud-config that cloud-init 0.7.5 and today's both understand."""

from __future__ import annotations

import base64
import bz2
import re
import shlex
from collections.abc import Sequence
from functools import lru_cache

from trustygen.compiler.emit.archive import tar
from trustygen.compiler.emit.bundle import Deferred
from trustygen.compiler.emit.quote import ascii_yaml_string
from trustygen.compiler.layout import ADDONS, AGENT, MANIFESTS, MAX_USER_DATA_BYTES, RUN, SCRIPTS, SETTINGS, STATE
from trustygen.compiler.plan.model import File
from trustygen.compiler.targets import Init

# The release's file list. Written after our own files, it lets kube-release verify and keep what cloud-init wrote.
DELIVERED = f"{STATE}/delivered"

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
    title: str, init: Init, release_id: str, files: Sequence[File], file_list: bytes, replacing: Sequence[str] = ()
) -> tuple[Deferred, tuple[str, ...]]:
    """The user-data, and the paths of the files that do not fit in it. `replacing`: the spec's `files`."""
    head = _head(title, init, release_id, replacing)
    delivered = File(DELIVERED, file_list)
    room = MAX_USER_DATA_BYTES - len(entry(delivered))
    left_out = _too_large(files, room - len(head))
    if left_out:
        # Our scripts give up being readable if that lets the machine boot with no bucket.
        scripts = tuple(f for f in files if not f.origin and f.path.startswith(f"{SCRIPTS}/") and f.path != AGENT)
        packed_head = _head(title, init, release_id, replacing, _unpack_command(scripts))
        others = [file for file in files if file not in scripts]
        if not _too_large(others, room - len(packed_head)):
            head, files, left_out = packed_head, others, set()
    held = [file for file in files if file.path not in left_out]
    # write_files stops at its first failure, so the user's files come last: none can keep ours from being written.
    ordered = (*(file for file in held if not file.origin), delivered, *(file for file in held if file.origin))
    return Deferred.joining(head, *map(entry, ordered)), tuple(sorted(left_out))


def _too_large(files: Sequence[File], room: int) -> set[str]:
    """The files to leave to the release: the largest first, but manifests and settings only as a last resort."""
    sizes = {file.path: len(file.content if len(file.content) > room else entry(file)) for file in files}
    excess, left_out = sum(sizes.values()) - room, set()
    movable = [file.path for file in files if file.origin or file.path.startswith(f"{ADDONS}/")]
    for path in sorted(movable, key=lambda path: (path.startswith((MANIFESTS, SETTINGS)), -sizes[path])):
        if excess > 0:
            left_out.add(path)
            excess -= sizes[path]
    # A large manifest may have made room for smaller files that were taken out before it.
    for path in sorted(left_out, key=lambda path: (sizes[path], path)):
        if excess + sizes[path] <= 0:
            left_out.remove(path)
            excess += sizes[path]
    return left_out


@lru_cache(maxsize=4)
def _unpack_command(scripts: tuple[File, ...]) -> str:
    """With bzip2, whose output never varies. Some images have no bzip2 program, and some no python3."""
    members = ((file.path.removeprefix(f"{SCRIPTS}/"), file.content, file.mode) for file in scripts)
    archive = base64.b64encode(bz2.compress(tar(members), 9)).decode()
    in_python = "python3 -c 'import bz2, sys; sys.stdout.buffer.write(bz2.decompress(sys.stdin.buffer.read()))'"
    decompress = f"{{ bzip2 -d 2>/dev/null || {in_python}; }}"
    return f"{{ mkdir -p {SCRIPTS} && echo {archive} | base64 -d | {decompress} | tar -xmpf - -C {SCRIPTS}; }}"


def _head(title: str, init: Init, release_id: str, replacing: Sequence[str], unpack: str = "") -> bytes:
    is_kept = f"test -d {STATE}/releases/{release_id}"
    commands = [
        f"mkdir -p {RUN} && echo {release_id} >{RUN}/user-data-release",
        f"{is_kept} || rm -f /var/lib/cloud/instance/sem/config_write_files",
    ]
    if unpack:
        commands.append(f"{is_kept} || {unpack}")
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
