"""What a newer trustygen stored is refused. The spec, the secrets and a rehearsal are tested beside their readers."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import trustygen
from trustygen.cluster.fleet.lock import Lock
from trustygen.cluster.fleet.model import owner_of
from trustygen.cluster.gce.machine_metadata import HISTORY_KEY, History
from trustygen.compiler.emit.archive import tar_gz
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.emit.release import read_release
from trustygen.compiler.flagtables.table import load_tables

NEWER = json.dumps({"format": 9, "unheard_of": True})


def take_lock():
    taken = SimpleNamespace(create=lambda *_: None, read=lambda name: (NEWER.encode(), 1), url=str)
    with Lock(taken, "demo", "up", "project").held():
        pass


def read_table():
    Path("1.23.json").write_text(NEWER)
    load_tables(Path("1.23.json"))


READERS = {
    "release": lambda: read_release(tar_gz([("release.json", NEWER.encode(), 0o644)]), None),
    "kube-env": lambda: KubeEnv.parse("TRUSTYGEN_FORMAT: '2'\nROLE: 'master'\n"),
    "history": lambda: History.read({HISTORY_KEY: NEWER}),
    "mark": lambda: owner_of({"name": "demo", "description": "Managed by trustygen (format 2), in other words"}),
    "lock": take_lock,
    "flag-table": read_table,
}


@pytest.mark.parametrize("name", READERS)
def test_a_newer_format_is_refused(project, name):
    with pytest.raises(trustygen.InputError, match=r"has format [29]") as caught:
        READERS[name]()
    assert [(found.code, found.hint) for found in caught.value.findings] == [("newer-format", "upgrade trustygen")]
