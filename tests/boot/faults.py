"""What the fault tests share."""

from tests.boot.cluster import until

SYSTEMS = ("bookworm", "trusty")  # systemd with containerd, upstart with Docker
KUBELET_ANSWERS = "curl -fs -m 1 http://127.0.0.1:10248/healthz"


def on_machine(cluster, machine, script):
    """With the machine's own library and settings at hand."""
    return cluster.run(machine, f". /opt/trustygen/lib.sh; {script}")


def holds(cluster, machine, script):
    return on_machine(cluster, machine, script).returncode == 0


def output(cluster, machine, script):
    return cluster.sh(machine, f". /opt/trustygen/lib.sh; {script}")


def starts(cluster, machine, job):
    return int(output(cluster, machine, f'wc -l <"$RUN/starts/{job}"'))


def reported(cluster, machine, condition, timeout=120):
    """The machine's first status for which `condition` holds."""
    seen = []

    def probe():
        seen[:] = [cluster.status(machine)]
        return condition(seen[0]) and seen[0]

    return until(probe, timeout, what=seen)


def failure(cluster, machine, code, words=""):
    return reported(cluster, machine, lambda status: status.code == code and words in status.message)


def warning(cluster, machine, code, words):
    def is_there(status):
        return status.report and any(code == found and words in text for found, text in status.report.warnings)

    return reported(cluster, machine, is_there)


def recovered(cluster, *machines, **options):
    return cluster.wait(*machines, timeout=240, fail_fast=False, **options)
