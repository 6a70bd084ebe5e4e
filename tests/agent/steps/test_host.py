"""The user's host settings and jobs, and what is cleared away before kubelet starts."""

import json
import shutil
import subprocess

import pytest

from trustygen.agent.boot import kernel
from trustygen.agent.boot.disk import NEW_DISK_KEY, check_or_format
from trustygen.agent.jobs import COMMANDS

APPLY = (kernel.restore_sysctls, kernel.set_sysctls)


def test_a_sysctl_is_set_and_gets_its_value_back_when_it_leaves(box):
    path = "/proc/sys/net/ipv4/ip_local_port_range"
    box.put(path, b"32768\t60999\n")
    for value in ("1024 2048", "2048 4096"):
        box.install("host.sysctls=" + json.dumps({"net.ipv4.ip_local_port_range": value}))
        assert (box.call(*APPLY), box.path(path).read_text()) == ("done -", value + "\n")
    box.path("/etc/trustygen/sysctls").unlink()
    assert (box.call(*APPLY), box.path(path).read_text()) == ("done -", "32768 60999\n")


def test_an_unknown_sysctl_or_module_is_named(box):
    box.install("host.sysctls={net.core.absent: 1}", "host.modules=[absent]")
    box.put("/opt/kubernetes/bin/modprobe", b"#!/bin/sh\nexit 1", 0o755)  # never the host's own
    assert "this kernel has no net.core.absent" in box.call(*APPLY)
    assert box.call(kernel.load_modules).startswith("failed host-setup-failed host.modules: cannot load absent")


def test_a_users_task_gets_its_words_as_text_and_names_itself_when_it_fails(box):
    words = ["sh", "-c", 'echo "$1 $WORD"; exit 3', "-", "$(a) 'b' %c"]
    box.install("jobs=" + json.dumps([{"name": "warm", "kind": "task", "run": words, "env": {"WORD": "`d` \\e"}}]))
    box.put("/var/log/warm.log", b"")
    assert box.step("warm").startswith("failed job-failed warm ended with status 3: $(a) 'b' %c `d` ")


@pytest.mark.parametrize("kind", ["task", "service"])
@pytest.mark.parametrize("program", ["/usr/bin/env", "{root}/a=b"])
def test_any_variable_reaches_a_job_and_none_our_scripts(box, kind, program):
    ours = ("ROOT", "STEP", "RUN", "SCRIPTS", "SETTINGS", "USERS_COMMAND", "TRUSTYGEN_ROOT", "status", "mode")
    env = dict.fromkeys((*ours, "PATH", "IFS", "HOME", "LC_ALL", "OPTIND", "PPID", "UID", "PWD", "_"), "/no where")
    job = {"name": "show", "kind": kind, "run": [program.format(root=box.root)], "env": env}
    box.install("jobs=" + json.dumps([job]), "host.proxy.url=http://127.0.0.1:9")
    box.path("/a=b").symlink_to("/usr/bin/env")
    box.put("/var/log/show.log", b"")
    assert box.script("job.sh", "once" if kind == "task" else kind, "show").returncode == 0
    shown = dict(line.partition("=")[::2] for line in box.path("/var/log/show.log").read_text().splitlines())
    assert (env | {"https_proxy": "http://127.0.0.1:9"}).items() <= shown.items()


def test_our_ports_are_reserved_beside_the_users(box):
    path = "/proc/sys/net/ipv4/ip_local_reserved_ports"
    box.put(path, b"\n")
    box.install("host.sysctls={net.ipv4.ip_local_reserved_ports: 50000}")
    assert box.call(*APPLY, kernel.reserve_ports) == "done -"
    assert box.path(path).read_text() == "50000,10248-10259,30000-32767\n"


def test_a_users_task_runs_once_in_a_boot(box):
    box.install("jobs=[{name: warm, kind: task, run: [echo, ran]}]")
    box.put("/var/log/warm.log", b"")
    for _ in range(2):
        subprocess.run(["sh", box.path("/opt/trustygen/job.sh"), "task", "warm"], env=box.environment, check=True)
    assert box.path("/var/log/warm.log").read_text() == "ran\n"


@pytest.mark.parametrize(("policy", "stays"), [("none", True), ("static", False)])
def test_kubelet_finds_no_empty_credentials_and_no_state_of_another_policy(box, policy, stays):
    box.install("components.kubelet.flags.cert-dir=/srv/certs", "master.external=https://10.0.0.2")
    box.put("/proc/swaps", b"")
    box.put("/var/lib/kubelet/cpu_manager_state", f'{{"policyName":"{policy}","defaultCpuSet":""}}'.encode())
    for name, content in (("kubelet.crt", b"whole"), ("kubelet.key", b""), ("kubelet-client-current.pem", b"")):
        box.put(f"/srv/certs/{name}", content)
    assert box.call(COMMANDS["before-kubelet"]) == "done -"
    assert list(box.path("/srv/certs").iterdir()) == []
    assert box.path("/var/lib/kubelet/cpu_manager_state").exists() == stays


@pytest.mark.skipif(not shutil.which("mkfs.ext4"), reason="needs e2fsprogs on PATH")
def test_a_disk_that_was_new_once_is_not_formatted_again_when_its_signature_is_lost(box):
    box.install()
    box.machine.metadata[NEW_DISK_KEY] = "true"
    box.put("/disk", bytes(8 << 20))

    def prepare(machine):
        check_or_format(machine, machine.path("/disk"))

    assert box.call(prepare) == "done -"
    damaged = bytes(4096) + box.path("/disk").read_bytes()[4096:]
    box.put("/disk", damaged)
    assert box.call(prepare).startswith("failed master-disk-")
    assert box.path("/disk").read_bytes() == damaged
