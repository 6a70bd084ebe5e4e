"""What `rehearse` says before anything boots."""

import pytest

from trustygen.lab.rehearse import host
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE


@pytest.fixture(autouse=True)
def bare_host(tmp_path, monkeypatch):
    """No root and an empty cache, so that nothing here can start a sandbox."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(UPSTART_VARIABLE, raising=False)
    monkeypatch.setattr(host.os, "geteuid", lambda: 1000)
    monkeypatch.setattr(host.platform, "machine", lambda: "x86_64")


def refusal(project, *arguments):
    report = project.json("rehearse", *arguments)
    (finding,) = (finding for finding in report["findings"] if finding["severity"] == "error")
    return report["status"], finding["code"], f"{finding['message']}; {finding['hint']}"


def test_everything_that_is_missing_is_one_message(project, monkeypatch, tmp_path):
    monkeypatch.setattr(host, "find_tool", lambda name: None if name in ("ip", "mmdebstrap") else name)
    status, code, text = refusal(project, "--set", "os=bookworm")
    assert (status, code) == (3, "cannot-rehearse")
    assert "needs the programs ip, mmdebstrap; root; apt-get install iproute2 mmdebstrap; run it with sudo" in text
    assert not (tmp_path / "cache").exists()


def test_trusty_asks_for_a_root_filesystem(project):
    status, code, text = refusal(project)
    assert (status, code) == (1, "needs-rootfs")
    assert "--rootfs DIR" in text
    assert "--set os=bookworm" in text


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--rootfs", "absent"], "bad-rootfs", "is not a folder"),
        (["--rootfs", "."], "bad-rootfs", "no /sbin/init, no upstart, no cloud-init"),
        (["--pool", "defualt"], "which-pool", "did you mean default?"),
        (["--set", "pools={}"], "not-rehearsable", "no pool for the node"),
        (["--vm", "nod"], "no-such-guest", "give master, node, all"),
        (["--fleet", "--vm", "web"], "no-such-guest", "give master, node, kubernetes-master, default, all"),
        (["--image", "absent.qcow2"], "bad-image", "absent.qcow2 is not a file"),
        (["destroy", "master"], "no-rehearsal", "rehearse --keep"),
        (["run", "--", "status"], "no-rehearsal", "rehearse --keep"),
        (["reboot", "master"], "no-rehearsal", "rehearse --keep"),
        (["inject", "node"], "no-rehearsal", "rehearse --keep"),
    ],
)
def test_bad_input(project, arguments, code, words):
    status, found, text = refusal(project, *arguments)
    assert (status, found) == (1, code)
    assert words in text


def test_a_wrong_spec_is_refused_as_build_refuses_it(project):
    project.spec("os: bookworm\ncomponents: {kubelet: {flags: {network-plugin: cni}}}\n")
    assert refusal(project)[:2] == (1, "unknown-flag")


def test_exec_needs_a_rehearsal_and_a_command(project):
    result = project.run("rehearse", "exec", "master", "--", "true")
    assert (result.exit_code, "no-rehearsal" in result.stderr) == (1, True)
    assert project.run("rehearse", "exec", "master", "--").exit_code == 2


def test_down_with_nothing_to_end_succeeds(project):
    assert project.json("rehearse", "down") == {"ok": True, "findings": [], "changed": False, "status": 0}


@pytest.mark.parametrize("line", ["--fleet --pool default", "--max-machines 3", "run --", "run -- rehearse down"])
def test_wrong_usage(project, line):
    assert project.run("rehearse", *line.split()).exit_code == 2


def test_virtual_machines_name_the_programs_that_they_need(project, monkeypatch):
    monkeypatch.setattr(host, "find_tool", lambda name: None if name in ("qemu-system-x86_64", "dnsmasq") else name)
    assert "install dnsmasq-base qemu-system-x86;" in refusal(project, "--set", "os=bookworm", "--vm", "node")[2]


def test_options_before_a_subcommand_are_not_ignored(project):
    assert project.run("rehearse", "--keep", "down").exit_code == 2
