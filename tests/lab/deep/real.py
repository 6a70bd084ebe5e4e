"""Running the deep check with real binaries, and reading its report."""

import os
import re
from pathlib import Path

import pytest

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
