"""Loads image archives into the runtime, so that a power cut never leaves an image that only looks whole."""

import glob
import json
import os
import re
import tarfile
import threading

from ..base.machine import MANIFESTS, RUN, Machine
from ..base.records import starts
from ..base.steps import for_each, side_by_side
from ..base.system import Failure, lock, log, read_text, remove, run, to_text, write_file
from ..clients.containers import runtime_of
from ..clients.web import Unreachable
from . import artifacts
from .first_boot import LOADED, LOADING, POSTPONED_LOCK, is_unflushed
from .importers import importer_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_POSTPONED = RUN + "/postponed-image"  # exists while kube-proxy's image is left to that job
_PROXY = "kube-proxy"


def load_for_kubelet(machine: Machine) -> None:
    """Until its pod is installed, nothing needs kube-proxy's image, so a node loads it while kubelet starts.

    A master does not: its control plane needs the processors then.
    """
    has_proxy = os.path.exists(machine.settings_file("kube-proxy.manifest"))
    postpones = (
        has_proxy and not machine.is_master and not os.path.exists(machine.path(MANIFESTS, _PROXY + ".manifest"))
    )
    if postpones:
        write_file(machine.path(_POSTPONED), "")
    names = [name for name, _ in machine.table("images", 2) if not (postpones and name == _PROXY)]
    _load_all(machine, _components(machine, names) + _extras(machine))


def load_postponed(machine: Machine) -> None:
    if os.path.exists(machine.path(_POSTPONED)):
        with lock(machine.path(POSTPONED_LOCK)):
            _load_all(machine, _components(machine, [_PROXY]))
            remove(machine.path(_POSTPONED))


def preload(machine: Machine) -> None:
    """A runtime that is down may be the very thing that the new release mends."""
    if importer_for(machine).answers(10):
        _load_all(machine, _components(machine, [name for name, _ in machine.table("images", 2)]) + _extras(machine))


def obtain_and_load_early(machine: Machine) -> None:
    """Kubernetes takes longest to unpack. If the runtime comes up meanwhile, kube-images is spared the other images."""
    has_ended = threading.Event()

    def obtain_programs(machine: Machine) -> None:
        try:
            artifacts.obtain(machine, "kubernetes", "cni")
        finally:
            has_ended.set()

    def load_extras(machine: Machine) -> None:
        artifacts.obtain(machine, "image")
        # What an interrupted load has left is for kube-images, which has every archive.
        while _extras(machine) and not (glob.glob(machine.path(LOADING, "*")) or has_ended.wait(0.2)):
            if starts(machine, machine["RUNTIME"]) and importer_for(machine).answers(2):
                for_each(machine, lambda image: load(machine, *image), _extras(machine))
                break

    side_by_side(obtain_programs, load_extras)(machine)


def _components(machine: Machine, names: "Sequence[str]") -> "list[tuple[str, str]]":
    """The archive and the wanted tag of each."""
    folder = "".join(artifacts.folders_of(machine, "kubernetes"))
    return [("{}/{}.tar".format(folder, name), tag) for name, tag in machine.table("images", 2) if name in names]


def _extras(machine: Machine) -> "list[tuple[str, str]]":
    return [(folder + "/image.tar", "") for folder in artifacts.folders_of(machine, "image")]


def _load_all(machine: Machine, images: "list[tuple[str, str]]") -> None:
    importer, runtime, seconds = importer_for(machine), machine["RUNTIME"], machine.number("DEADLINE_RUNTIME")
    if not machine.clock.wait_until(seconds, lambda: importer.answers(10)):
        last_line = "".join(read_text(machine.path(machine.job(runtime).log), 2000).splitlines()[-1:])
        raise Failure("runtime-down", "{} does not answer after {} s: {}".format(runtime, seconds, last_line))
    discard_interrupted_loads(machine)
    for_each(machine, lambda image: load(machine, *image), images)
    tags = [tag or first_tag_of(archive) for archive, tag in images]
    if not machine.clock.wait_until(10, lambda: importer.kubelet_sees(tags)):
        log("the CRI plugin does not list every image yet")


def first_tag_of(archive: str) -> str:
    """Read from the archive, because the names of the official images have changed over time. Empty without one."""
    try:
        with tarfile.open(archive) as tar:
            member = next(member for member in tar if member.name == "manifest.json")
            return str(json.loads(to_text(tar.extractfile(member).read()))[0]["RepoTags"][0])  # type: ignore[union-attr]
    except (AttributeError, EOFError, LookupError, OSError, StopIteration, TypeError, ValueError, tarfile.TarError):
        return ""  # the runtime says what is wrong with it


def load(machine: Machine, archive: str, wanted_tag: str = "") -> None:
    """It is loaded again if the tag came from another archive, or if kubelet has collected the image."""
    importer, own = importer_for(machine), first_tag_of(archive)
    tag = wanted_tag or own
    name = re.sub(r"[^A-Za-z0-9._-]", "_", tag or archive)
    loaded, loading = machine.path(LOADED, name), machine.path(LOADING, name)
    if read_text(loaded).strip() == archive and importer.has(tag):
        return
    remove(loaded)
    write_file(loading, "{} {} {}\n".format(archive, own, tag))
    result = importer.load(archive, own, tag)
    if not result.ok:
        raise Failure("image-load-failed", "{}: {}".format(tag or archive, result.last_lines))
    # Neither runtime flushes what it unpacks, although it records the layers as complete.
    is_due = not is_unflushed(machine)
    if is_due and not run(["sync", "--file-system", machine.path(machine["RUNTIME_ROOT"])]).ok:
        os.sync()
    write_file(loaded, archive + "\n")
    if is_due:
        remove(loading)
    log("loaded " + tag)


def discard_interrupted_loads(machine: Machine) -> None:
    """A second load would reuse the layers of the first, which a power cut may have left with empty files."""
    marks = sorted(glob.glob(machine.path(LOADING, "*")))
    if is_unflushed(machine):  # this boot's own loads are whole
        marks = [mark for mark in marks if not os.path.exists(machine.path(LOADED, os.path.basename(mark)))]
    loads = [(read_text(mark).rstrip("\n").split(" ") + ["", ""])[:3] for mark in marks]
    tags = sorted({tag for _, own, wanted in loads for tag in (own, wanted) if tag})
    if not tags:
        return
    log("discarding what an interrupted load left of " + " ".join(tags))
    importer_for(machine).release_layers(loads)
    runtime = runtime_of(machine)
    try:
        machine.clock.wait_until(30, lambda: runtime.answers(machine.number("MONITOR_TIMEOUT")))
        if machine["PAUSE_IMAGE"] in tags:
            runtime.remove_dead_sandboxes()
        for tag in tags:
            runtime.remove_image(tag)
    except Unreachable as error:
        raise Failure("image-load-failed", "cannot remove what an interrupted load left: {}".format(error)) from error
    os.sync()
    for mark in marks:
        remove(mark)
