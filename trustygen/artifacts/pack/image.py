"""Makes a container image out of local programs, with what they need from a root filesystem."""

from __future__ import annotations

import posixpath
import subprocess
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from trustygen.artifacts.pack.blob import Blob, Member, tar
from trustygen.artifacts.pack.elf import read_needs
from trustygen.artifacts.system_programs import SYSTEM_PATH, find_program, resolve_in
from trustygen.errors import InputError
from trustygen.findings import Code

MISSING_LIBRARY = Code(
    "missing-library",
    cause="A program that is to be packed needs a loader or library that the root filesystem lacks.",
    cure="Install the library, give a root filesystem that has it, or build with CGO_ENABLED=0.",
)

LIBRARY_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")
MISSING_PROGRAM = Code(
    "missing-program",
    cause="A program that belongs in a packed tarball or image was not found.",
    cure="The message names the program and where it was looked for. Put it there.",
)

IptablesMode = Literal["nft", "legacy"]
_CREATED = "1970-01-01T00:00:00Z"


class Tree:
    """The file system of a container image, by absolute path. Libraries are copied from `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._members: dict[str, Member] = {}
        self._put(Member("/tmp", mode=0o1777))
        self._put(Member("/run"))
        self.add_link("/var/run", "../run")
        self.add_file("/etc/passwd", b"root:x:0:0:root:/:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n")
        self.add_file("/etc/group", b"root:x:0:\nnogroup:x:65534:\n")
        self.add_file("/etc/nsswitch.conf", b"hosts: files dns\n")  # or Go asks DNS for localhost

    def add_file(self, path: str, content: bytes | Path, mode: int = 0o644) -> None:
        self._put(Member(path, Blob.of(content), mode))

    def add_link(self, path: str, target: str) -> None:
        self._put(Member(path, mode=0o777, symlink=target))

    def copy_if_present(self, path: str) -> None:
        if source := resolve_in(self.root, path):
            self.add_file(path, source)

    def add_program(self, path: str, source: Path) -> None:
        """Add a program or a shared object, with its loader and libraries."""
        if path in self._members:
            return
        needs = read_needs(source)
        self.add_file(path, source, 0o755)
        wanted = [[needs.loader]] if needs.loader else []
        for library in needs.libraries:
            wanted.append([f"{folder}/{library}" for folder in (*needs.search_path, *LIBRARY_FOLDERS)])
        for places in wanted:
            self._add_first(places, path, source)

    def layer(self) -> Blob:
        members = sorted(self._members.items())
        return tar(member._replace(name=path.lstrip("/")) for path, member in members)

    def _add_first(self, places: Iterable[str], user_path: str, user_source: Path) -> None:
        for place in places:
            place = place.replace("${ORIGIN}", "$ORIGIN")
            source = resolve_in(self.root, place)
            if place.startswith("$ORIGIN"):
                source = Path(place.replace("$ORIGIN", str(user_source.resolve().parent)))
            if source and source.is_file():
                return self.add_program(
                    posixpath.normpath(place.replace("$ORIGIN", posixpath.dirname(user_path))), source
                )
        name = posixpath.basename(place)
        raise InputError(MISSING_LIBRARY.error(f"{user_source} needs {name}, which is not under {self.root}"))

    def _put(self, member: Member) -> None:
        """Add a member and its parent folders. A path that is already present is left as it is."""
        for parent in list(PurePosixPath(member.name).parents)[:-1]:
            self._members.setdefault(str(parent), Member(str(parent)))
        self._members.setdefault(member.name, member)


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
        # With a merged /usr, iptables looks for its plugins under only one of the folder's two names.
        plugins = resolve_in(tree.root, f"{folder}/xtables")
        for path in sorted(f"{folder}/xtables/{plugin.name}" for plugin in plugins.glob("lib*.so")) if plugins else ():
            if source := resolve_in(tree.root, path):
                tree.add_program(path, source)
    for name in ("conntrack", "ipset", "nft"):
        if optional := find_program(tree.root, name):
            tree.add_program(f"/usr/sbin/{name}", optional)
    tree.copy_if_present("/etc/protocols")
    return found


def add_busybox(tree: Tree) -> None:
    """Add /bin/sh and the other applets."""
    busybox = find_program(tree.root, "busybox") or find_program(Path("/"), "busybox")
    hint = "install the package busybox-static"
    if busybox is None:
        raise InputError(MISSING_PROGRAM.error(f"busybox was not found under {tree.root}", hint=hint))
    tree.add_program("/bin/busybox", busybox)
    applets = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=False).stdout.split()
    if "sh" not in applets:
        raise InputError(MISSING_PROGRAM.error(f"{busybox} lists no sh", hint=hint))
    for applet in applets:
        tree.add_link(f"/bin/{applet}", "busybox")


class Image(NamedTuple):
    tags: tuple[str, ...]
    layer: Blob
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()


def image_archive(image: Image) -> Blob:
    """An archive in the form of `docker save`, which Docker and containerd both load."""
    layer_id = image.layer.sha256()
    config = Blob.of_json(
        {
            "architecture": "amd64",
            "os": "linux",
            "created": _CREATED,
            "config": {
                "Env": [f"PATH={SYSTEM_PATH}"],
                "Entrypoint": image.entrypoint or None,
                "Cmd": image.command or None,
                "WorkingDir": "/",
            },
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer_id}"]},
            "history": [{"created": _CREATED, "created_by": "trustygen pack"}],
        }
    )
    config_name, layer_name = f"{config.sha256()}.json", f"{layer_id}/layer.tar"
    manifest = Blob.of_json([{"Config": config_name, "RepoTags": image.tags, "Layers": [layer_name]}])
    return tar(
        [
            # First, so that a machine can read the tags without reading the layer.
            Member("manifest.json", manifest, 0o644),
            Member(config_name, config, 0o644),
            Member(layer_id),
            Member(layer_name, image.layer, 0o644),
        ]
    )
