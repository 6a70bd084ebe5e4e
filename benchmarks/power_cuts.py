"""Cuts a virtual machine's power at seeded moments of a first boot and of an update, and checks what comes back.

A cut stops QEMU and copies the disks, which then hold exactly what killing it would have left. The machine runs on, so
one emulated boot yields many cuts. Each copy is then booted by itself, and gets a line of JSON. Run it as root.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trustygen.cluster.gce.machine_metadata import POOL_LABEL
from trustygen.compiler.layout import MASTER_DISK_DEVICE_NAME
from trustygen.compiler.pipeline import load_cluster
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import MachineError, TrustygenError
from trustygen.lab.rehearse.observer import Observer
from trustygen.lab.rehearse.prepare import prepare
from trustygen.lab.rehearse.rehearsal import MASTER, NODE, Rehearsal, start, wait_until_ready
from trustygen.lab.rehearse.state import disk_folder, machine_folder
from trustygen.lab.rehearse.tools import run_tool

STEPS = "/run/trustygen/steps"
# Each event is a file and the text that it begins with; None means that the file has been there and is gone.
FIRST_BOOT = {
    "cloud-init writes files": ("/etc/trustygen/release.env", ""),
    "kube-release begins": (f"{STEPS}/kube-release", ""),
    "kube-release ends": (f"{STEPS}/kube-release", "done"),
    "kube-prepare ends": (f"{STEPS}/kube-prepare", "done"),
    "kube-download ends": (f"{STEPS}/kube-download", "done"),
    "kube-images begins": (f"{STEPS}/kube-images", ""),
    "kube-images ends": (f"{STEPS}/kube-images", "done"),
    "kube-join ends": (f"{STEPS}/kube-join", "done"),
}
UPDATE = {
    "the update begins": (f"{STEPS}/kube-update", "running"),
    "the switch begins": ("/run/trustygen/updating", ""),
    "a file is replaced": ("/etc/greeting", "new"),
    "the switch ends": ("/run/trustygen/updating", None),
}
LONGEST_DELAY = 10  # seconds from an event to its cut
# Runs in the guest, and prints each event's name once.
WATCHER = """
import json, sys, time
events, seen = json.loads(sys.argv[1]), set()
while events:
    for name, (path, text) in list(events.items()):
        try:
            with open(path) as file:
                happened = text is not None and file.read().startswith(text)
            seen.add(name)
        except OSError:
            happened = text is None and name in seen
        if happened:
            print(name, flush=True)
            del events[name]
    time.sleep(0.5)
"""
# Emulation slows the work but not the kernel's writeback, which would leave less unwritten than on a real machine.
SLOW_WRITEBACK = "echo {} >/proc/sys/vm/dirty_expire_centisecs"
VIRTUAL = "virtual"  # the pool label that makes a machine virtual
WRITTEN_FOLDERS = ("etc", "mnt", "opt", "root", "srv", "usr/local", "var")
LEDGER = "/api/v1/namespaces/default/configmaps"
TIMEOUT = 3600


@dataclass(frozen=True)
class Cut:
    event: str
    delay: float
    folder: Path  # with boot.qcow2, and for a master data.img
    metadata: Mapping[str, str]
    acknowledged: frozenset[str]  # the objects that the API had confirmed


class Campaign:
    def __init__(self, rehearsal: Rehearsal, machine: str, folder: Path, seed: int) -> None:
        self.rehearsal, self.sandbox, self.machine, self.folder = rehearsal, rehearsal.sandbox, machine, folder
        self.random = random.Random(seed)
        self.cuts: list[Cut] = []
        self.acknowledged: list[str] = []
        self.greetings = {rehearsal.bundle_for(machine).release_id: "old"}
        self._copying = threading.Lock()

    def add(self, *, virtual: bool, data: Path | None = None) -> None:
        is_master = self.machine == MASTER
        self.sandbox.add(
            self.machine,
            address=str(self.rehearsal.cluster.master.address) if is_master else None,
            labels={POOL_LABEL: VIRTUAL} if virtual else {},
            disks={MASTER_DISK_DEVICE_NAME: data} if is_master else {},
        )

    @contextlib.contextmanager
    def cutting(self, events: Mapping[str, tuple[str, str | None]], count: int) -> Iterator[None]:
        """Take `count` cuts, spread evenly over the events, while the block runs."""
        order = itertools.islice(itertools.cycle(self.random.sample(sorted(events), len(events))), count)
        moments = [(event, round(self.random.uniform(0, LONGEST_DELAY), 1)) for event in order]
        watched = json.dumps({event: events[event] for event, _ in moments})
        command = self.sandbox.command(self.machine, ["python3", "-ISc", f"print(flush=True)\n{WATCHER}", watched])
        timers: list[threading.Timer] = []

        def schedule(lines: Iterator[str]) -> None:
            for line in lines:
                for moment in (moment for moment in moments if moment[0] == line.strip()):
                    timers.append(threading.Timer(moment[1], self._cut, moment))
                    timers[-1].start()

        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as watcher:
            assert watcher.stdout
            watcher.stdout.readline()
            scheduler = threading.Thread(target=schedule, args=(watcher.stdout,))
            scheduler.start()
            try:
                yield
                scheduler.join(60)
            finally:
                watcher.kill()
                scheduler.join()
        for timer in timers:
            timer.join()

    def _cut(self, event: str, delay: float) -> None:
        with self._copying:
            folder = self.folder / f"cut-{len(self.cuts) + 1}"
            folder.mkdir()
            with stopped(self.sandbox.look(self.machine).pid or 0):
                acknowledged = frozenset(self.acknowledged)
                copy(machine_folder(self.sandbox.state, self.machine) / "boot.qcow2", folder / "boot.qcow2")
                for image in disk_folder(self.sandbox.state).glob(f"{self.machine}.*"):
                    copy(image, folder / "data.img")
            self.cuts.append(Cut(event, delay, folder, self.sandbox.edit_metadata(self.machine, {}), acknowledged))
            print(f"{folder.name}: {delay} s after {event}", file=sys.stderr)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Create numbered objects through the API while the block runs."""
        ending = threading.Event()

        def write() -> None:
            with self.rehearsal.kube() as kube:
                for name in (f"write-{number}" for number in itertools.count()):
                    with contextlib.suppress(TrustygenError):
                        kube.post(LEDGER, {"metadata": {"name": name}})
                        self.acknowledged.append(name)
                    if ending.wait(1):
                        return

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield
        finally:
            ending.set()
            writer.join()

    def update(self, cluster: Cluster) -> None:
        self.rehearsal = Rehearsal.of(self.sandbox, cluster)
        self.greetings[self.rehearsal.bundle_for(self.machine).release_id] = "new"
        self.rehearsal.stage([self.machine])
        self.rehearsal.inject(self.machine)

    def wait(self, timeout: float = TIMEOUT) -> None:
        """Until the machine is ready. It may have returned to the old release."""
        observer = Observer()
        try:
            wait_until_ready(self.sandbox, [self.machine], timeout=timeout, on_change=observer)
        except TrustygenError as error:
            codes = {finding.code for finding in error.findings if finding.severity == "error"}
            if codes != {"update-rolled-back"}:
                for log in observer.logs(self.sandbox):
                    print(f"{log.source}:", *log.lines, sep="\n", file=sys.stderr)
                raise

    def recover(self, cut: Cut, *, virtual: bool) -> str:
        """Boot a cut's disks in place of the machine. Returns `old` or `new`, or raises."""
        self.sandbox.destroy(self.machine, disks=True)
        self.add(virtual=virtual, data=cut.folder / "data.img")
        self.sandbox.edit_metadata(self.machine, cut.metadata)
        home = machine_folder(self.sandbox.state, self.machine)
        if virtual:
            copy(cut.folder / "boot.qcow2", home / "boot.qcow2")
        else:
            unpack_for_namespaces(cut.folder / "boot.qcow2", home)
        self.sandbox.power_on(self.machine)
        self.rehearsal.deliver(self.machine, TIMEOUT)
        self.wait(TIMEOUT if virtual else 900)
        return self._check(cut)

    def _check(self, cut: Cut) -> str:
        release, greeting = (
            self.sandbox.run(self.machine, ["cat", path]).stdout.decode().strip()
            for path in ("/var/lib/trustygen/current", "/etc/greeting")
        )
        if self.greetings.get(release) != greeting:
            raise AssertionError(f"release {release!r} runs with the file {greeting!r}")
        with self.rehearsal.kube() as kube:
            if lost := cut.acknowledged - {item["metadata"]["name"] for item in kube.items(LEDGER)}:
                raise AssertionError(f"acknowledged writes are lost: {sorted(lost)}")
        verification = self.rehearsal.verify(dict.fromkeys((MASTER, self.machine)), timeout=900)
        if not verification.ok:
            raise MachineError(*verification.findings)
        return greeting


@contextlib.contextmanager
def stopped(pid: int) -> Iterator[None]:
    if not pid:
        raise AssertionError("the machine is off")
    os.kill(pid, signal.SIGSTOP)
    try:
        while any("State:\tT" not in path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")):
            time.sleep(0.01)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def copy(source: Path, target: Path) -> None:
    run_tool("cp", "--sparse=always", source, target)


def unpack_for_namespaces(boot_disk: Path, home: Path) -> None:
    """Replay the file system's journal, and lay what a boot writes over a namespace guest's root filesystem."""
    raw, mounted, upper = home / "cut.img", home / "cut", home / "upper"
    run_tool("qemu-img", "convert", "-O", "raw", boot_disk, raw)
    mounted.mkdir()
    upper.mkdir(mode=0o755)
    script = 'mount -o loop "$1" "$2" && cd "$2" && shift 2 && cp -a --parents "$@"'
    run_tool("unshare", "--mount", "sh", "-c", script, "sh", raw, mounted, *WRITTEN_FOLDERS, upper)
    raw.unlink()
    for name in ("containerd", "docker", "kubelet"):  # a namespace guest keeps these off its overlay
        if (upper / "var/lib" / name).exists():
            (upper / "var/lib" / name).rename(home / name)


def spec(folder: Path, greeting: str, overrides: Sequence[str]) -> Cluster:
    """The new release replaces a file, and restarts kubelet and the API server."""
    level = {"log_level": 1 if greeting == "old" else 2}
    files = [{"path": "/etc/greeting", "content": f"{greeting}\n"}]
    document = {"os": "bookworm", "files": files, "components": {"kubelet": level, "kube-apiserver": level}}
    (folder / "cluster.yaml").write_text(json.dumps(document))
    return load_cluster((folder / "cluster.yaml",), tuple(overrides))[0]


def take_cuts(campaign: Campaign, count: int, new: Cluster) -> None:
    sandbox, machine = campaign.sandbox, campaign.machine
    campaign.add(virtual=True)
    campaign.rehearsal.inject(machine)
    sandbox.power_on(machine)
    sandbox.run(machine, ["sh", "-c", SLOW_WRITEBACK.format(3000 * sandbox.settings.slowdown)]).check_returncode()
    with campaign.writing() if machine == MASTER else contextlib.nullcontext():
        with campaign.cutting(FIRST_BOOT, count - count * 2 // 5):
            campaign.rehearsal.deliver(machine, TIMEOUT)
            campaign.wait()
        with campaign.cutting(UPDATE, count * 2 // 5):
            campaign.update(new)
            campaign.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", choices=(MASTER, NODE))
    parser.add_argument("--cuts", type=int, default=20, help="two in five fall in the update")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--in-qemu", type=int, metavar="N", help="boot only N cuts in QEMU, the rest in namespaces")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="set a key of the spec")
    parser.add_argument("--binaries", type=Path)
    arguments = parser.parse_args()
    # A master is alone here, and a second replica would wait for a machine.
    overrides = ["components.coredns.replicas=1"] * (arguments.machine == MASTER) + arguments.set
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folder, machine = Path(name), arguments.machine
        prepared = prepare(spec(folder, "old", overrides), folder, binaries=arguments.binaries, virtual=[machine])
        with start(replace(prepared, settings=replace(prepared.settings, virtual=[VIRTUAL]))) as rehearsal:
            rehearsal.stage()
            if machine == NODE:
                rehearsal.add(MASTER)
                rehearsal.inject(MASTER)
                rehearsal.sandbox.power_on(MASTER)
                rehearsal.deliver(MASTER, TIMEOUT)
            campaign = Campaign(rehearsal, machine, folder, arguments.seed)
            take_cuts(campaign, arguments.cuts, spec(folder, "new", overrides))
            cuts = campaign.random.sample(campaign.cuts, len(campaign.cuts))
            in_namespaces = 0 if arguments.in_qemu is None else len(cuts) - arguments.in_qemu
            for number, cut in enumerate(cuts):
                row = {"machine": machine, "after": cut.event, "seconds": cut.delay, "writes": len(cut.acknowledged)}
                row["booted_in"] = "namespaces" if number < in_namespaces else "qemu"
                try:
                    row["release"] = campaign.recover(cut, virtual=number >= in_namespaces)
                except (AssertionError, TrustygenError) as error:
                    row["failure"], failures = str(error), failures + 1
                shutil.rmtree(cut.folder)
                print(json.dumps(row), flush=True)
    print(f"{len(cuts)} of {arguments.cuts} cuts were taken, and {failures} did not come back whole", file=sys.stderr)
    sys.exit(bool(failures) or len(cuts) < arguments.cuts)


if __name__ == "__main__":
    main()
