"""What the fault tests share."""

import json

from tests.boot.cluster import until

KUBELET_ANSWERS = "curl -fs -m 1 http://127.0.0.1:10248/healthz"
# The tests' own helpers. They use none of the machine's scripts, which differ between releases.
_HELPERS = r"""
RUN=/run/trustygen STATE=/var/lib/trustygen MANIFESTS=/etc/kubernetes/manifests
now() { cut -d . -f 1 /proc/uptime; }
replace() { cat >/etc/kubernetes/draft && mv /etc/kubernetes/draft "$1"; }
job_pid() {
  case $INIT in
    upstart) initctl status "$1" | sed -n '1s/.*, process \([0-9]*\)$/\1/p' ;;
    systemd) systemctl show --property MainPID "$1" | sed -n 's/^MainPID=\([1-9][0-9]*\)$/\1/p' ;;
  esac
}
runtime_answers() {
  case $RUNTIME in
    docker) timeout -s KILL 2 docker ps ;;
    containerd) timeout -s KILL 2 ctr --namespace k8s.io tasks list ;;
  esac >/dev/null 2>&1
}
"""


def with_helpers(spec, script):
    """The script, after the helpers above and $INIT and $RUNTIME for the machines of the cluster `spec`."""
    return f"INIT={spec.os.init} RUNTIME={spec.runtime}{_HELPERS}{script}"


def holds(cluster, machine, script):
    return cluster.run(machine, with_helpers(cluster.rehearsal.cluster, script)).returncode == 0


def output(cluster, machine, script):
    return cluster.sh(machine, with_helpers(cluster.rehearsal.cluster, script))


def monitors_python(cluster, machine):
    """The minor version of the interpreter that the running monitor has, such as 3.4."""
    running = "/proc/$(pgrep -of '^[^ ]*python3.* -m agent .*monitor$')/exe"
    return cluster.sh(machine, f"$(readlink {running}) --version").split()[1].rpartition(".")[0]


def etcd_versions(cluster, machine):
    """What etcd says of its own version and of its data's. It is empty while etcd does not answer."""
    login = "--cacert etcd-ca.crt --cert apiserver-etcd-client.crt --key apiserver-etcd-client.key"
    asked = cluster.run(machine, f"cd /etc/kubernetes/pki && curl -fs {login} https://127.0.0.1:2379/version")
    return json.loads(asked.stdout or "{}")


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
