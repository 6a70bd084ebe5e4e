"""How each component of a build is started in a sandbox: its own command line, environment, files and mounts."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.plan.model import File, Plan, Pod
from trustygen.compiler.targets import NO_CLOUD_PROBES
from trustygen.lab.deep.guest import PROGRAMS, Files, Launch, Mount

_PATH = "/.stand-ins:/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"
# Packet filtering is the kernel's work and says nothing about a spec, so these tools accept everything.
_FILTER_TOOL = b"""#!/bin/sh
case "${0##*/} $*" in
  ip*tables*--version*) echo "iptables v1.8.9 (legacy)" ;;
  ipset*version*) echo "ipset v7.17, protocol version: 7" ;;
  *-restore* | "nft "*-f*) cat >/dev/null ;;
esac
"""
_FILTER_TOOLS = (
    *(f"{name}{suffix}" for name in ("iptables", "ip6tables") for suffix in ("", "-save", "-restore")),
    *("conntrack", "ipset", "nft", "modprobe"),
)


class Program(NamedTuple):
    """A real binary on this computer."""

    path: Path
    version: str  # with no leading v
    system: Path = Path("/")  # the root filesystem that has its libraries


SHELL = Program(Path("/bin/sh").resolve(), "")


@dataclass(frozen=True)
class Identity:
    """A machine's name and address, which it would learn from the metadata server."""

    name: str
    address: str


def system_files(identity: Identity, authority: bytes) -> Files:
    """The files that every image, of a machine or of a container, is assumed to hold."""
    texts = {
        "/etc/hosts": f"127.0.0.1 localhost\n{identity.address} {identity.name}\n",
        "/etc/resolv.conf": "nameserver 127.0.0.1\n",
        "/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
        "/etc/group": "root:x:0:\n",
        "/etc/os-release": 'PRETTY_NAME="Linux"\n',
        "/etc/machine-id": f"{'0' * 31}1\n",
    }
    return {
        **{path: (text.encode(), 0o644) for path, text in texts.items()},
        **{f"/.stand-ins/{name}": (_FILTER_TOOL, 0o755) for name in _FILTER_TOOLS},
        "/etc/ssl/certs/ca-certificates.crt": (authority, 0o644),
    }


def as_written(files: Iterable[File]) -> Files:
    return {file.path: (file.content, file.mode) for file in files}


def pod_of(plan: Plan, component: str) -> Pod | None:
    return next((pod for pod in plan.pods if pod.component == component), None)


def daemon_launch(
    component: str, program: Program, identity: Identity, files: Files, extra: Sequence[str] = ()
) -> Launch:
    """The launch of a daemon, through a shell that reads its command file as the machine's job does."""
    name = layout.PROGRAM_NAMES.get(component, component)
    facts = {"NODE_NAME": identity.name, "NODE_ADDRESS": identity.address, "RESOLV_CONF": "/etc/resolv.conf"}
    facts["RESERVATION"] = ""  # no pod runs here
    script = f'. {layout.command_path(component)} && exec "$@" {shlex.join(extra)}'
    environment = {"PATH": f"{_PATH}:{PROGRAMS}/{name}", **NO_CLOUD_PROBES, **facts}
    return Launch(name, str(program.path), str(program.system), ("sh", "-c", script), environment, files, None, {})


def tool_launch(name: str, program: Program, arguments: Sequence[str], files: Files) -> Launch:
    environment = {"PATH": _PATH, "HOME": "/root", **NO_CLOUD_PROBES}
    return Launch(name, str(program.path), str(program.system), (name, *arguments), environment, files, None, {})


def pod_launch(pod: Pod, program: Program, identity: Identity, files: Files, image: Files) -> Launch:
    """The launch of the container that runs a pod's component, which sees only what it mounts."""
    name, spec = str(pod.component), pod.document.data["spec"]
    container = next((each for each in spec["containers"] if name in " ".join(_words(each))), spec["containers"][0])
    fields = {"spec.nodeName": identity.name, "metadata.namespace": pod.namespace}
    fields |= dict.fromkeys(("status.hostIP", "status.podIP"), identity.address)
    variables: dict[str, str] = {}
    for entry in container.get("env") or ():
        field = ((entry.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath")
        variables[entry["name"]] = fields.get(field or "") or _expanded(str(entry.get("value") or ""), variables)
    words = [_expanded(word, variables) for word in _words(container)]
    if not container.get("command"):
        words.insert(0, name)  # the image's entry point
    elif words[0].endswith(f"/{name}"):
        words[0] = name
    volumes = {volume["name"]: volume.get("hostPath") or {} for volume in spec.get("volumes") or ()}
    mounts = tuple(_mount(entry, volumes.get(entry["name"], {})) for entry in container.get("volumeMounts") or ())
    environment = {"PATH": _PATH, **variables, **NO_CLOUD_PROBES}
    return Launch(name, str(program.path), str(program.system), tuple(words), environment, files, mounts, image)


def _words(container: Mapping[str, Any]) -> list[str]:
    return ["" if word is None else str(word) for key in ("command", "args") for word in container.get(key) or ()]


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """Expand $(NAME) as kubelet does, with $$ for $."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text)


def _mount(entry: Mapping[str, Any], host_path: Mapping[str, Any]) -> Mount:
    source = host_path.get("path")
    if source and entry.get("subPath"):
        source = f"{source}/{entry['subPath']}"
    is_file = str(host_path.get("type")).startswith("File")
    return Mount(source, entry["mountPath"], bool(entry.get("readOnly")), is_file)
