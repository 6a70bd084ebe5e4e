"""The benchmarks still run, and what keeps the command quick is still so. Nothing here asserts a time."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.measure import Failed, cost_of, in_turns
from benchmarks.rows import ROWS, Bench, Skipped


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "trustygen", *arguments]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_no_library_but_click(project):
    assert imported_by("--help") & {"click", "jinja2", "yaml", "jsonschema", "rich"} == {"click"}


def test_a_build_imports_no_heavy_library_that_it_does_not_use(project):
    assert not imported_by("build", "--role", "master") & {"cryptography", "google", "oras", "requests", "rich"}


def test_commands_take_turns_and_memory_is_each_one_s_own(tmp_path):
    large = [sys.executable, "-c", "open('order', 'a').write('L'); b'x' * 100_000_000"]
    ours, theirs = in_turns(large, ["sh", "-c", "printf s >>order"], tmp_path, rounds=2)
    assert (tmp_path / "order").read_text() == "LsLsLs"
    assert theirs.megabytes < 50 < 100 < ours.megabytes


def test_a_command_that_fails_has_no_time(tmp_path):
    with pytest.raises(Failed, match="the reason"):
        cost_of(["sh", "-c", "echo the  reason >&2; exit 1"], tmp_path)


@pytest.mark.parametrize(("row", "option"), [("render", "--saltbase"), ("pack", "--binaries")])
def test_a_row_without_its_input_says_what_it_needs(tmp_path, row, option):
    with pytest.raises(Skipped, match=option):
        ROWS[row](Bench(Path(sys.executable).parent, tmp_path, rounds=1))
