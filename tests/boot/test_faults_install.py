"""Faults that meet a machine on its first boot."""

import struct

import pytest

from tests.boot.cluster import BootedCluster, until
from tests.boot.faults import failure, holds, output, recovered, reported
from tests.boot.systems import DEFAULT, SPECS, both

pytestmark = pytest.mark.boot

DEADLINES = {"deadlines": {"metadata": 5, "download": 10, "stall": 3, "disk": 2}}
DISK = "/dev/disk/by-id/google-master-pd"
ARTIFACTS = "/artifacts/"
# By machine: what goes wrong for as long as the test likes, and the code and the words that must say so.
AT_DOWNLOAD = {
    "corrupt": (("storage", "corrupt-download", ARTIFACTS), "digest-mismatch", "its digest is"),
    "truncated": (("storage", "truncate", ARTIFACTS), "download-failed", "transfer closed"),
    "trickling": (("storage", "trickle", ARTIFACTS), "download-failed", "too slow"),
    "no-artifacts": (("storage", "unavailable", ARTIFACTS), "download-failed", "503"),
}
# These come before there is an agent to report them.
AT_RELEASE = {
    "no-bucket": (("storage", "unavailable", ""), "release-unavailable", "503"),
    "denied": (("storage", "unavailable", "", 403), "release-denied", "403"),
    # All but what cloud-init asks for, so the report has to take the serial console.
    "no-metadata": (("metadata", "unavailable", "kube-env|guest-attributes"), "metadata-unreachable", "no answer"),
}
LASTING = AT_DOWNLOAD | AT_RELEASE


@pytest.fixture(scope="module", params=both(DEFAULT))
def cloud(request, tmp_path_factory):
    """A staged build with no machines. Each test boots its own."""
    with BootedCluster.open(tmp_path_factory.mktemp("faults"), SPECS[request.param] | DEADLINES) as cluster:
        yield cluster


@pytest.fixture
def boot(cloud):
    booted = []

    def fail(machine, server, kind, path, status=503):
        cloud.sandbox.fail(server, kind, machine=machine, path=path, status=status, times=None)

    def start(machine, fault=None, disk=None):
        cloud.rehearsal.add(machine, disk=disk)
        cloud.rehearsal.inject(machine)
        if fault:
            fail(machine, *fault)
        cloud.sandbox.power_on(machine)
        booted.append(machine)

    yield start
    for machine in booted:
        cloud.sandbox.power_off(machine)
    cloud.sandbox.heal("storage")
    cloud.sandbox.heal("metadata")


@pytest.mark.any_system
def test_lasting_faults_are_named_and_the_report_clears_when_they_end(cloud, boot):
    for machine, (fault, _, _) in LASTING.items():
        boot(machine, fault)
    for machine, (_, code, words) in LASTING.items():
        status = failure(cloud, machine, code, words)
        assert status.step == ("kube-release" if machine in AT_RELEASE else "kube-download")
        assert not holds(cloud, machine, "test -e /opt/kubernetes/bin/kubelet")
    done = cloud.trustygen("status", "--wait", "--instance", "corrupt")
    assert done.returncode == 4
    assert "error[digest-mismatch]: corrupt: kube-download: " in done.stderr

    for machine in LASTING.keys() - {"no-metadata"}:
        cloud.sandbox.power_off(machine)
    # The same machine now meets each passing fault of the bucket once. It has no master, and needs none.
    cloud.sandbox.heal("storage")
    for kind in ("unavailable", "truncate", "trickle"):
        cloud.sandbox.fail("storage", kind, machine="no-metadata", path=ARTIFACTS)
    cloud.sandbox.heal("metadata")
    recovered(cloud, "no-metadata", gate_only=True)


def test_a_power_cut_during_install(cloud, boot):
    boot("cut", ("storage", "trickle", ARTIFACTS))
    until(lambda: holds(cloud, "cut", 'find "$STATE/artifacts" -name download | grep .'), what="a download")
    first = reported(cloud, "cut", lambda status: status.report).report
    cloud.sandbox.power_off("cut")
    cloud.sandbox.heal("storage")
    cloud.sandbox.power_on("cut")
    until(lambda: holds(cloud, "cut", 'test -e "$RUN/steps/kube-images"'), what="the loading of images")
    cloud.reboot("cut", power_cut=True)
    assert recovered(cloud, "cut", gate_only=True)["cut"].report.boot_id != first.boot_id
    assert output(cloud, "cut", 'find "$STATE/artifacts" -maxdepth 1 -name ".*"') == ""


@pytest.mark.any_system
def test_a_master_disk_that_is_foreign_or_missing(cloud, boot, tmp_path):
    image = tmp_path / "disk"
    with image.open("wb") as stream:
        partition = struct.pack("<B3sB3sII", 0, bytes(3), 0x83, bytes(3), 2048, 4096)
        stream.write(bytes(446) + partition + bytes(48) + b"\x55\xaa")
        stream.truncate(64 << 20)

    def is_untouched_after(words, content):
        failure(cloud, "master", "master-disk-foreign", words)
        return output(cloud, "master", f"tr -d '\\000' <{DISK} | od -An -tx1 | tr -d ' \\n'") == content.hex()

    boot("master", disk=image)
    assert is_untouched_after("PTTYPE=dos", image.read_bytes().replace(b"\0", b""))

    output(cloud, "master", f"printf precious | dd of={DISK} bs=1M seek=40 conv=notrunc,fsync")
    output(cloud, "master", f"dd if=/dev/zero of={DISK} bs=512 count=1 conv=notrunc,fsync")
    assert is_untouched_after("no known kind", b"precious")

    output(
        cloud,
        "master",
        f"mv {DISK} {DISK}.away && dd if=/dev/zero of={DISK}.away bs=1M seek=40 count=1 conv=notrunc,fsync",
    )
    assert failure(cloud, "master", "master-disk-missing").step == "kube-prepare"

    output(cloud, "master", f"mv {DISK}.away {DISK}")
    until(lambda: not cloud.rehearsal.inject("master").awaits_key, what="the key to seal its secrets to")
    is_prepared = "grep ^done $RUN/steps/kube-prepare && mountpoint /mnt/master-pd"
    until(lambda: holds(cloud, "master", is_prepared), what="the disk")
