"""Measures the agent on a booted master: its cost at rest, and how soon a frozen daemon is back. Run it as root."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from pathlib import Path

from tests.boot.faults import with_helpers
from trustygen.compiler.pipeline import load_cluster
from trustygen.lab.rehearse.prepare import prepare
from trustygen.lab.rehearse.rehearsal import MASTER, start, wait_until_ready

# Threads take process ids too, so the count of processes is an upper bound.
AT_REST = """
pid=$(job_pid kube-health-monitor)
sample() { echo $(cat /proc/sys/kernel/ns_last_pid) $(cut -d ' ' -f 14-17 /proc/$pid/stat); }
before=$(sample); sleep $1; echo $before $(sample) $(grep VmHWM /proc/$pid/status) | awk -v s=$1 '{
  printf "at rest: %.2f processes a second; the agent takes %.2f%% of a core and %.1f MB\\n",
    ($6 - $1) / s, ($7 + $8 + $9 + $10 - $2 - $3 - $4 - $5) / s, $12 / 1000 }'
"""
FROZEN = """
kubelet_answers() { curl -fs -m 1 -o /dev/null http://127.0.0.1:10248/healthz; }
for job in kubelet $RUNTIME; do
  pid=$(job_pid $job) began=$(cut -d ' ' -f 1 /proc/uptime)
  kill -STOP $pid
  until [ "$(job_pid $job)" != $pid ] && runtime_answers && kubelet_answers; do sleep 0.2; done
  awk -v job=$job -v began=$began '{ printf "a frozen %s is healthy after %.1f s\\n", job, $1 - began }' /proc/uptime
  sleep 10
done
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, help="as for rehearse")
    parser.add_argument("--os", default="bookworm")
    parser.add_argument("--seconds", type=int, default=60, help="how long to watch it at rest")
    options = parser.parse_args()
    cluster, _ = load_cluster((), [f"os={options.os}"])
    with (
        tempfile.TemporaryDirectory() as folder,
        start(prepare(cluster, Path(folder), binaries=options.binaries)) as rehearsal,
    ):
        rehearsal.stage([MASTER])
        rehearsal.add(MASTER)
        rehearsal.inject(MASTER)
        rehearsal.sandbox.power_on(MASTER)
        rehearsal.deliver(MASTER, 600)
        wait_until_ready(rehearsal.sandbox, [MASTER], timeout=600)
        script = with_helpers(cluster, f"sleep 20; {AT_REST}{FROZEN}")
        command = rehearsal.sandbox.command(MASTER, ["sh", "-c", script, "sh", str(options.seconds)])
        subprocess.run(command, check=True, timeout=options.seconds + 600)


if __name__ == "__main__":
    main()
