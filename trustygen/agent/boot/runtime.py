"""Chooses between the image's own container runtime and the release's, and puts the latter in place."""

import functools
import glob
import gzip
import os
import re
import shutil

from ..base.machine import BIN, SCRIPTS, Machine, numbers_of
from ..base.records import starts
from ..base.system import Failure, log, read_bytes, remove, run
from ..clients.init_system import init_system
from . import artifacts

_KINDS = ("runtime", "runc")
_COMPANIONS = {"docker": ("docker",), "containerd": ("ctr", "runc")}


def obtain(machine: Machine) -> None:
    if not image_has_runtime(machine):
        artifacts.obtain(machine, *_KINDS)


def install(machine: Machine) -> None:
    is_running, links = bool(starts(machine, machine["RUNTIME"])), _links(machine)
    # The pin stays for this boot, also when the system's updates mend the image's own meanwhile.
    pin_is_running = is_running and any(folder in links.values() for folder in artifacts.folders_of(machine, "runtime"))
    if not pin_is_running and image_has_runtime(machine):
        for path in links:
            remove(path)
        return
    kernel = os.uname().release
    if machine["RUNTIME"] == "docker" and kernel.startswith("3."):
        message = "Docker does not run on kernel {}: use an image with 4.4 (linux-generic-lts-xenial)"
        raise Failure("host-setup-failed", message.format(kernel))
    artifacts.obtain(machine, *_KINDS)
    if is_running and not links and _would_downgrade_containerd(machine):
        log("the image's containerd runs this boot's containers: the next boot replaces it")
    else:
        artifacts.link_programs(machine, BIN, *_KINDS)


def _links(machine: Machine) -> "dict[str, str]":
    """Our links to a runtime's programs, each with its artifact's folder."""
    links = {
        path: os.path.dirname(os.readlink(path)) for path in glob.glob(machine.path(BIN, "*")) if os.path.islink(path)
    }
    return {path: folder for path, folder in links.items() if re.search("/artifacts/[a-z]+-(runtime|runc)-", folder)}


def _would_downgrade_containerd(machine: Machine) -> bool:
    """containerd 1 cannot take over the running containers of containerd 2."""
    if machine["RUNTIME"] != "containerd":
        return False
    pinned = artifacts.folders_of(machine, "runtime")[0] + "/containerd"
    return version_of(pinned) < (2,) <= version_of(_image_program(machine, "containerd"))


def image_has_runtime(machine: Machine) -> bool:
    """Whether the image's own is at least RUNTIME_MINIMUM, below RUNTIME_BELOW, and free of RUNTIME_FAULTS."""
    runtime = machine["RUNTIME"]
    if not machine["RUNTIME_MINIMUM"] or not all(_image_program(machine, name) for name in _COMPANIONS[runtime]):
        return False
    if not _is_between(_image_daemon(machine, runtime), machine["RUNTIME_MINIMUM"], machine["RUNTIME_BELOW"]):
        return False
    for name, first, below, fault in (word.split(",") for word in machine["RUNTIME_FAULTS"].split()):
        path = _image_daemon(machine, name)
        if _is_between(path, first, below) and not _has_backport(machine, path, fault):
            log("the image's {} has {}".format(name, fault))
            return False
    return True


def _image_daemon(machine: Machine, name: str) -> str:
    return _image_program(machine, "dockerd" if name == "docker" else name)


def _image_program(machine: Machine, name: str) -> str:
    """Its path outside our links; empty if there is none."""
    folders = [folder for folder in os.get_exec_path() if folder != machine.path(BIN)]
    return shutil.which(name, path=os.pathsep.join(folders)) or ""


def _is_between(program: str, first: str, below: str) -> bool:
    version = version_of(program)
    return bool(version) and numbers_of(first) <= version and (not below or version < numbers_of(below))


@functools.lru_cache(maxsize=None)
def version_of(program: str) -> "tuple[int, ...]":
    """Empty if it does not tell."""
    match = re.search(r"\d+\.\d[\d.]*", run([program, "--version"]).output) if program else None
    return numbers_of(match.group() if match else "")


def _has_backport(machine: Machine, program: str, fault: str) -> bool:
    """Distributions mend a fault and keep the version. Their package's changelog tells."""
    package = run(["dpkg-query", "--search", os.path.realpath(program)]).output.partition(":")[0]
    changelog = read_bytes(machine.path("/usr/share/doc", package, "changelog.Debian.gz")) if package else None
    return fault.encode() in gzip.decompress(changelog or b"")


def supply_nsenter(machine: Machine) -> None:
    """A kubelet on Docker does not start without it, and Trusty has none."""
    if machine["RUNTIME"] == "docker" and not shutil.which("nsenter"):
        os.makedirs(machine.path(BIN), exist_ok=True)
        artifacts.link(machine.path(SCRIPTS, "nsenter.sh"), machine.path(BIN, "nsenter"))


def stop_foreign(machine: Machine) -> None:
    """On a first boot the image's own job may have started the runtime, with settings that are not ours."""
    init, name = init_system(machine), machine["RUNTIME"]
    if not starts(machine, name) and init.main_pid(name):
        log("stopping the {} that the image started".format(name))
        init.restart_in_turn(name)
