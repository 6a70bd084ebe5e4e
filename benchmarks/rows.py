"""What is measured, beside what, and the goal of each."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from benchmarks.measure import Command, Cost, in_turns, output_of
from tests.compiler.saltbase import real_salt
from trustygen.artifacts.system_programs import find_program
from trustygen.compiler.layout import MANIFESTS

IMPORTS = "import jinja2, yaml, jsonschema"


class Skipped(Exception):
    """An outside input is absent."""


@dataclass(frozen=True)
class Bench:
    programs: Path  # the bin folder of the installed package
    folder: Path  # empty, and this row's own
    rounds: int | None  # None: as many as suit the row
    binaries: Path | None = None
    rootfs: Path | None = None
    saltbase: Path | None = None
    pillar: Path | None = None
    grains: Path | None = None

    def trustygen(self, *arguments: str | Path) -> Command:
        return [self.programs / "trustygen", *arguments]

    def beside_imports(self, *arguments: str) -> tuple[Cost, Cost]:
        baseline = [self.programs / "python", "-c", IMPORTS]
        return in_turns(self.trustygen(*arguments), baseline, self.folder, self.rounds or 21)


@dataclass(frozen=True)
class Result:
    work: str
    baseline: str
    ours: Cost
    theirs: Cost
    goals: dict[str, bool]  # each in words, and whether it was met


def build(bench: Bench) -> Result:
    return _build_master(bench, "`build --role master`, no spec file")


def build_with_spec(bench: Bench) -> Result:
    shutil.copytree(Path(__file__).resolve().parents[1] / "examples" / "pools", bench.folder, dirs_exist_ok=True)
    return _build_master(bench, "`build --role master`, examples/pools")


def _build_master(bench: Bench, work: str) -> Result:
    ours, theirs = bench.beside_imports("build", "--role", "master")
    goals = {"ratio at most 2.5": ours.seconds <= 2.5 * theirs.seconds, "under 80 MB": ours.megabytes < 80}
    return Result(work, f"`{IMPORTS}`", ours, theirs, goals)


def show_help(bench: Bench) -> Result:
    ours, theirs = bench.beside_imports("--help")
    return Result("`--help`", f"`{IMPORTS}`", ours, theirs, {"ratio at most 0.5": ours.seconds <= theirs.seconds / 2})


def pools(bench: Bench) -> Result:
    ours, theirs = in_turns(_build_of_pools(bench, 200), _build_of_pools(bench, 20), bench.folder, bench.rounds or 7)
    goals = {"ratio at most 10": ours.seconds <= 10 * theirs.seconds, "under 5 s": ours.seconds < 5}
    return Result("`build --role all`, 200 pools", "20 pools", ours, theirs, goals)


def many_pools(bench: Bench) -> Result:
    commands = _build_of_pools(bench, 2000), _build_of_pools(bench, 200)
    ours, theirs = in_turns(*commands, bench.folder, bench.rounds or 1, warm_up=False)
    return Result("`build --role all`, 2,000 pools", "200 pools", ours, theirs, {"under 400 MB": ours.megabytes < 400})


def _build_of_pools(bench: Bench, count: int) -> Command:
    spec = bench.folder / f"{count}.yaml"
    described = {f"pool-{number}": _pool(number) for number in range(count)}
    # The default ranges have no room for so many machines.
    network = {"nodes": "10.0.0.0/16", "pods": "10.128.0.0/9"} if count > 200 else {}
    spec.write_text(yaml.safe_dump({"pools": described, "network": network}))
    return bench.trustygen("build", "--role", "all", "-c", spec, "-o", f"dist-{count}")


def _pool(number: int) -> dict[str, object]:
    """No two are alike, so none can stand for another."""
    return {
        "machine_type": f"e2-standard-{2 << number % 3}",
        "size": 1,
        "labels": {"team": f"team-{number}"},
        "taints": [f"dedicated=team-{number}:NoSchedule"],
    }


def large_addons(bench: Bench) -> Result:
    entries = []
    for number in range(3):
        kinds = (f"Kind{number}x{index}" for index in range(11))
        (bench.folder / f"{number}.yaml").write_text(yaml.safe_dump_all(map(_definition, kinds)))
        entries.append({"file": f"{number}.yaml", "template": False})
    megabytes = sum(path.stat().st_size for path in bench.folder.glob("*.yaml")) / 1e6
    (bench.folder / "cluster.yaml").write_text(yaml.safe_dump({"addons": entries}))
    ours, theirs = bench.beside_imports("build", "--role", "master")
    goals = {"under 2 s": ours.seconds < 2, "under 200 MB": ours.megabytes < 200}
    return Result(f"`build --role master`, {megabytes:.1f} MB of add-ons", f"`{IMPORTS}`", ours, theirs, goals)


def _definition(kind: str) -> dict[str, object]:
    """A CRD of 100 KB, most of it nested fields with descriptions, as in operators' manifests."""

    def field(depth: int) -> dict[str, object]:
        if depth == 0:
            return {"type": "string", "description": f"One setting of a {kind}, which its operator reads at start."}
        return {"type": "object", "properties": {f"field{index}": field(depth - 1) for index in range(8)}}

    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": field(3)}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }


def render(bench: Bench) -> Result:
    tree = _needed(bench.saltbase, "--saltbase or TRUSTYGEN_TEST_TREES")
    pillar = _needed(bench.pillar, "--pillar or TRUSTYGEN_TEST_SALT_DIGESTS")
    grains = _needed(bench.grains, "--grains or TRUSTYGEN_TEST_SALT_DIGESTS")
    if reason := real_salt.why_not():
        raise Skipped(reason)
    salt_folder = bench.folder / "salt"
    salt_folder.mkdir()
    values = yaml.safe_load(pillar.read_text()), yaml.safe_load(grains.read_text())
    salt = real_salt.salt_command(salt_folder, tree / "salt", *values, (MANIFESTS,), tree / "pillar")
    inputs = ("--saltbase", tree, "--pillar", pillar, "--grains", grains)
    work = bench.trustygen("render", "--role", "master", *inputs, "--out", f"out{MANIFESTS}")
    ours, theirs = in_turns(work, salt, bench.folder, bench.rounds or 5)
    written = real_salt.written(bench.folder)
    goals = {
        "5 times as fast": 5 * ours.seconds <= theirs.seconds,
        f"the same {len(written)} files": bool(written) and written == real_salt.written(salt_folder),
    }
    return Result("`render` of a saltbase master", "masterless Salt", ours, theirs, goals)


def pack(bench: Bench) -> Result:
    binaries = _needed(bench.binaries, "--binaries or TRUSTYGEN_TEST_BINARIES")
    rootfs = _needed(bench.rootfs, "--rootfs")
    if not find_program(rootfs, "iptables"):
        raise Skipped("kube-proxy's image needs iptables; install it, or name a --rootfs that has it")
    packed, tarred = bench.folder / "packed.tar.gz", bench.folder / "tarred.tar.gz"
    work = bench.trustygen("pack", binaries, "--rootfs", rootfs, "--out", packed)
    # This first run gives tar its content, and warms the page cache for both.
    first = json.loads(output_of([*work, "--format", "json"], bench.folder))
    output_of(["tar", "xf", packed], bench.folder)
    digests = {first["sha256"]}
    ours, theirs = in_turns(
        work,
        ["tar", "czf", tarred, "kubernetes"],
        bench.folder,
        bench.rounds or 3,
        warm_up=False,
        after_round=lambda: digests.add(output_of(["sha256sum", packed]).split()[0]),
    )
    growth = packed.stat().st_size / tarred.stat().st_size - 1
    goals = {
        "8 times as fast": 8 * ours.seconds <= theirs.seconds,
        f"at most 15% larger ({growth:+.1%})": growth <= 0.15,
        "under 150 MB": ours.megabytes < 150,
        "the same bytes each time": len(digests) == 1,
    }
    return Result(f"`pack` of the {first['kubernetes']} binaries", "`tar czf`", ours, theirs, goals)


def _needed(path: Path | None, source: str) -> Path:
    if path is None:
        raise Skipped(f"it needs {source}")
    if not path.exists():
        raise Skipped(f"{path}, from {source}, does not exist")
    return path.resolve()


ROWS: dict[str, Callable[[Bench], Result]] = {
    "build": build,
    "build-spec": build_with_spec,
    "help": show_help,
    "pools": pools,
    "many-pools": many_pools,
    "addons": large_addons,
    "render": render,
    "pack": pack,
}
