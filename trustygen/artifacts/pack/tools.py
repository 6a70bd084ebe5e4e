"""Programs that images need beside their main one: iptables for kube-proxy, and a shell."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Literal

from trustygen.artifacts.pack.tree import LIBRARY_FOLDERS, Tree
from trustygen.artifacts.system_programs import find_program, resolve_in
from trustygen.errors import InputError
from trustygen.findings import Code

MISSING_PROGRAM = Code(
    "missing-program",
    cause="A program that belongs in a packed tarball or image was not found.",
    cure="The message names the program and where it was looked for. Put it there.",
)

IptablesMode = Literal["nft", "legacy"]


def add_iptables(tree: Tree, mode: IptablesMode | None) -> IptablesMode:
    """Add the root filesystem's iptables, by default in the mode that it uses itself. Returns the mode."""
    program = find_program(tree.root, f"iptables-{mode}") if mode else None
    program = program or find_program(tree.root, "iptables")
    found: IptablesMode = "nft" if program and "nft" in program.name else "legacy"
    if program is None or mode not in (None, found):
        name = f"iptables-{mode}" if mode else "iptables"
        message = f"kube-proxy's image needs {name}, which is not under {tree.root}"
        raise InputError(MISSING_PROGRAM.error(message, hint="install iptables, or pass a --rootfs that has it"))
    tree.add_program(f"/usr/sbin/{program.name}", program)
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            tree.add_link(f"/usr/sbin/{family}{suffix}", program.name)
    for folder in LIBRARY_FOLDERS:
        if plugins := resolve_in(tree.root, f"{folder}/xtables"):
            _add_plugins(tree, f"{folder}/xtables", plugins)
    for name in ("conntrack", "ipset", "nft"):
        if optional := find_program(tree.root, name):
            tree.add_program(f"/usr/sbin/{name}", optional)
    tree.copy_if_present("/etc/protocols")
    return found


def _add_plugins(tree: Tree, folder: str, source: Path) -> None:
    """Add iptables' plugins under `folder`. With a merged /usr, it searches only one of the folder's two names."""
    for plugin in sorted(source.glob("lib*.so")):
        if resolved := resolve_in(tree.root, f"{folder}/{plugin.name}"):
            tree.add_program(f"{folder}/{plugin.name}", resolved)


def add_busybox(tree: Tree) -> None:
    """Add /bin/sh and the other applets."""
    busybox = find_program(tree.root, "busybox") or find_program(Path("/"), "busybox")
    hint = "install the package busybox-static"
    if busybox is None:
        raise InputError(MISSING_PROGRAM.error(f"busybox was not found under {tree.root}", hint=hint))
    tree.add_program("/bin/busybox", busybox)
    listing = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=False)
    if "sh" not in listing.stdout.split():
        raise InputError(MISSING_PROGRAM.error(f"{busybox} lists no sh", hint=hint))
    for applet in listing.stdout.split():
        tree.add_link(f"/bin/{applet}", "busybox")
