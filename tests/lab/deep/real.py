"""Running the deep check with real binaries, and reading its report."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import trustygen
from trustygen.lab import linux

_FOLDER = os.environ.get("TRUSTYGEN_TEST_BINARIES")
MINORS = sorted(path.name for path in Path(_FOLDER).glob("1.*") if int(path.name[2:]) >= 17) if _FOLDER else []
EVERYTHING = {"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"}
EVERYTHING |= {"static pods", "add-ons", "placement"}


def binaries_folder():
    if not _FOLDER:
        pytest.skip("TRUSTYGEN_TEST_BINARIES is not set")
    return Path(_FOLDER)


def deep(project, *arguments):
    report = project.json("check", "--deep", *arguments)
    report["findings"] = [finding for finding in report["findings"] if finding["code"] != "other-version"]
    return report


def assert_as_marked(project, report):
    """A line that ends in `# error: TEXT` or `# warning: TEXT` has such a finding, and no other line has an error."""
    marks = {
        (path.name, number): match.groups()
        for path in project.folder.glob("*.yaml")
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if (match := re.search(r"# (error|warning): (.*)", line))
    }
    found = [((f["file"], f["line"]), f["severity"], f["message"]) for f in report["findings"]]
    missed = {
        place: mark
        for place, mark in marks.items()
        if not any((at, severity) == (place, mark[0]) and mark[1] in message for at, severity, message in found)
    }
    unmarked = [finding for finding in found if finding[1] == "error" and finding[0] not in marks]
    assert (missed, unmarked) == ({}, []), "\n".join(map(str, [*found, report.get("deep")]))


def interrupted(arguments, scratch, ending):
    """Run Python, and signal it once it has started an API server. The finished process, and its family until then."""
    environment = {**os.environ, "TMPDIR": str(scratch), "PYTHONPATH": str(Path(trustygen.__file__).parents[1])}
    process = subprocess.Popen(
        [sys.executable, *arguments],
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: (linux.die_with_parent(), signal.signal(signal.SIGINT, signal.SIG_DFL)),
    )
    family = []
    while process.poll() is None and "kube-apiserver" not in names_of(family):
        time.sleep(0.05)
        family = linux.process_family(process.pid)
    process.send_signal(ending)
    errors = process.communicate(timeout=120)[1]
    return subprocess.CompletedProcess(arguments, process.returncode, stderr=errors), family


def names_of(pids):
    """The programs among these that still exist."""
    names = set()
    for pid in pids:
        with suppress(OSError):
            names.add(Path(f"/proc/{pid}/comm").read_text().strip())
    return names
