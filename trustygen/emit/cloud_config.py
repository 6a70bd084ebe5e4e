"""The user-data, in the part of cloud-config that cloud-init 0.7.5 and today's both understand."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from functools import lru_cache

from trustygen.emit.quote import ascii_yaml_string
from trustygen.layout import RUN, STATE
from trustygen.plan.model import File
from trustygen.targets import Init

# The release's file list. It is written last, and lets kube-release verify and keep what cloud-init wrote.
DELIVERED = f"{STATE}/delivered"

_INDENT = " " * 6
_ASCII_TEXT = re.compile(rb"[\t\n\r -~]*")
_NOT_IN_A_BLOCK = ("\t", "\r", " \n", "\n\n\n\n")

# write_files runs after bootcmd, so the units do not exist yet: a transient unit starts them when they do.
_START_UNITS = (
    "systemd-run --no-block --quiet --unit=trustygen-start --property=After=cloud-config.target"
    " /bin/sh -c 'systemctl daemon-reload && systemctl start --no-block trustygen.target'"
)


def cloud_config(title: str, init: Init, release_id: str, files: Sequence[File], file_list: bytes) -> bytes:
    is_kept = f"test -d {STATE}/releases/{release_id}"
    commands = [
        f"mkdir -p {RUN} && echo {release_id} >{RUN}/user-data-release",
        f"{is_kept} || rm -f /var/lib/cloud/instance/sem/config_write_files",
    ]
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
    return "\n".join(head).encode("ascii") + b"".join(map(entry, (*files, File(DELIVERED, file_list))))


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
