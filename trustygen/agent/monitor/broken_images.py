"""Notices that an image of ours is broken on the disk, as a power cut can leave one, and has it loaded again."""

import re

from ..base.machine import Machine
from ..base.system import run
from ..clients.init_system import InitSystem
from ..clients.runtime import Runtime
from ..health.gate import Look

_BROKEN = re.compile("exec format error|file too short|invalid ELF header|error while loading shared libraries")
_BROKEN_PROGRAM_STATUSES = (132, 135, 139)  # SIGILL, SIGBUS and SIGSEGV


def broken_images(machine: Machine, look: Look) -> "set[str]":
    images = set()
    for state in (state for state in look.pods if state.pod.component):
        for found in (found for found in state.containers if found.container.state == "exited"):
            if _BROKEN.search(found.log) or found.container.exit_code in _BROKEN_PROGRAM_STATUSES:
                images.add(found.container.image)
        if _BROKEN.search(state.objection) and "sandbox" in state.objection.lower():
            images.add(machine["PAUSE_IMAGE"])
    return images


def reload_images(machine: Machine, init: InitSystem, runtime: Runtime, images: "set[str]") -> None:
    """kube-images loads what came from an archive, and kubelet pulls the rest."""
    init.stop("kubelet")  # or it would make new containers from the broken layers meanwhile
    try:
        for image in sorted(images):
            runtime.remove_image(image)
        run(machine.script("job.sh", "once", "kube-images"), capture=False)
    finally:
        init.restart("kubelet")
