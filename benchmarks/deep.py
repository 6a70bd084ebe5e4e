"""The time and memory of `check --deep`, counting every process of its sandboxes."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from trustygen.artifacts.cache import cache_folder
from trustygen.lab.linux import process_family

NOBLE = ("os=noble", 'kubernetes="1.34"')
SOUND_FLAGS = """
    default-not-ready-toleration-seconds=60 default-unreachable-toleration-seconds=60 delete-collection-workers=2
    enable-aggregator-routing=true enable-garbage-collector=true etcd-compaction-interval=10m
    etcd-count-metric-poll-period=2m event-ttl=2h goaway-chance=0.001 http2-max-streams-per-connection=500
    kubelet-timeout=8s lease-reuse-duration-seconds=30 livez-grace-period=1m max-mutating-requests-inflight=300
    max-requests-inflight=600 min-request-timeout=900 request-timeout=90s service-node-port-range=30000-31000
    watch-cache=true
""".split()  # noqa: SIM905


def _with_mistake(flag: str) -> tuple[str, ...]:
    return (*NOBLE, *(f"components.kube-apiserver.flags.{each}" for each in (*SOUND_FLAGS, flag)))


# The name, the values for --set, and the exit status.
ROWS = (
    ("a pass, 1.34 and containerd", NOBLE, 0),
    ("a pass, 1.23 and Docker", (), 0),
    ("one of 20, named by the message", _with_mistake("runtime-config=api/all"), 1),
    ("one of 20, by bisection", _with_mistake("kubelet-certificate-authority=/etc/passwd"), 1),
)


def measure(overrides: tuple[str, ...], status: int, binaries: Path, *arguments: str) -> tuple[float, float, float]:
    """Seconds, processor seconds and peak megabytes, sampled ten times a second."""
    options = [word for override in overrides for word in ("--set", override)]
    command = [sys.executable, "-m", "trustygen", "check", "--deep", "--binaries", str(binaries), *options, *arguments]
    ticks: dict[int, int] = {}
    peak = 0
    with tempfile.TemporaryDirectory() as folder:
        # The cache's binaries, but none of its remembered passes.
        Path(folder, "trustygen").mkdir()
        for name in ("binaries", "rootfs"):
            if (cache_folder() / name).exists():
                Path(folder, "trustygen", name).symlink_to(cache_folder() / name)
        environment, started = {**os.environ, "XDG_CACHE_HOME": folder}, time.monotonic()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        while process.poll() is None:
            pages = 0
            for pid in process_family(process.pid):
                with suppress(OSError):
                    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                    ticks[pid], pages = int(fields[11]) + int(fields[12]), pages + int(fields[21])
            peak = max(peak, pages)
            time.sleep(0.1)
        seconds, output = time.monotonic() - started, process.communicate()[0].decode()
    if process.returncode != status or "not judged" in output:
        sys.exit(output)
    return seconds, sum(ticks.values()) / os.sysconf("SC_CLK_TCK"), peak * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name, overrides, status in ROWS:
        runs = [measure(overrides, status, options.binaries.absolute()) for _ in range(options.rounds)]
        seconds, processor, megabytes = zip(*runs, strict=True)
        figures = f"{statistics.median(seconds):.1f} s | {statistics.median(processor):.1f} s | {max(megabytes):.0f} MB"
        print(f"| {name} | {figures} | {os.getloadavg()[0]:.0f} |", flush=True)


if __name__ == "__main__":
    main()
