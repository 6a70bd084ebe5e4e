"""`rehearse --image`, on disks that the tests make."""

import hashlib
import os
import struct
import subprocess
from pathlib import Path

import pytest

from tests.boot.cluster import skip_unless_host_can
from trustygen.artifacts.system_programs import find_tool
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.errors import InputError
from trustygen.lab.rehearse.rootfs import choose_rootfs, make_rootfs
from trustygen.lab.rehearse.tools import run_tool
from trustygen.lab.rehearse.vm.boot_disk import fetch_kernel, kernel_version

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]
START = 1 << 20
BOOT_CODE = Path("/usr/lib/SYSLINUX/mbr.bin")
# In the mounted partition: the modules and the network. In ./boot: a kernel, and an initrd that finds the SCSI disk.
INSTALL = r"""
mount -o loop,offset=$START "$IMAGE" root
mkdir boot && cd root
cp -a "$KERNEL/modules" lib/modules && chroot . depmod "$VERSION" && cp "$KERNEL/vmlinuz" ../boot/
mkdir -p ../initrd/dev ../initrd/root && cp bin/busybox ../initrd/
{
  echo '#!/busybox sh'
  needed=$(chroot . modprobe -S "$VERSION" -a --show-depends virtio_pci virtio_scsi sd_mod)
  for module in $(echo "$needed" | awk '/^insmod/ && !seen[$2]++ {print $2}'); do
    cp ".$module" ../initrd/ && echo "/busybox insmod /${module##*/}"
  done
  echo '/busybox mount -t devtmpfs dev /dev; until /busybox mount -t ext4 /dev/sda1 /root; do /busybox sleep 1; done'
  echo 'exec /busybox switch_root /root /sbin/init'
} >../initrd/init
chmod +x ../initrd/init && (cd ../initrd && find . | ./busybox cpio -o -H newc) >../boot/initrd
printf 'DEFAULT a\nLABEL a\nLINUX vmlinuz\nINITRD initrd\nAPPEND console=ttyS0 quiet norandmaps\n' >../boot/syslinux.cfg
chroot . systemctl enable systemd-networkd
: >etc/machine-id && echo mine >etc/origin && rm -f etc/resolv.conf && echo 'nameserver 192.0.2.254' >etc/resolv.conf
cd .. && umount root
"""


@pytest.fixture(autouse=True)
def _host():
    skip_unless_host_can(virtual=True)


def partitioned(image, tree, megabytes):
    """A disk with one Linux partition."""
    entry = struct.pack("<B3xB3xII", 0, 0x83, START // 512, megabytes * 2048)
    image.write_bytes(bytes(446) + entry.ljust(64, b"\0") + b"\x55\xaa")
    os.truncate(image, START + (megabytes << 20))
    run_tool("mkfs.ext4", "-qF", "-O", "^64bit", "-E", f"offset={START}", "-d", tree, image, f"{megabytes}M")
    return image


def add_boot_partition(image, folder):
    """Made in a file, as extlinux can fail on a mounted device with "Device or resource busy"."""
    start, sectors, partition = image.stat().st_size // 512, 1 << 17, folder.with_suffix(".img")
    run_tool("mkfs.vfat", "-C", "-h", str(start), partition, str(sectors // 2))
    run_tool("mcopy", "-i", partition, *folder.iterdir(), "::")
    run_tool("syslinux", "--install", partition)
    entry = struct.pack("<B3xB3xII", 0x80, 0x0E, start, sectors)
    with image.open("r+b") as disk:
        for offset, content in ((0, BOOT_CODE.read_bytes()), (462, entry), (start * 512, partition.read_bytes())):
            disk.seek(offset)
            disk.write(content)


def converted(raw, name):
    if name.endswith(".tar.gz"):
        run_tool("tar", "--format=oldgnu", "-Sczf", raw.with_name(name), "-C", raw.parent, raw.name)
    elif name.endswith(".qcow2"):
        run_tool("qemu-img", "convert", "-O", "qcow2", raw, raw.with_name(name))
    return raw.with_name(name)


def digest(path):
    return hashlib.sha256(path.read_bytes()).digest()


def refusal(rehearse, image):
    with pytest.raises(InputError) as caught:
        rehearse(machines=(), image=image)
    (finding,) = caught.value.findings
    assert finding.code == "bad-image"
    return finding.message


@pytest.mark.parametrize("name", ["disk.raw", "a disk,1.qcow2", "disk.tar.gz"])
def test_all_that_an_image_lacks_is_named_and_it_is_only_read(rehearse, tmp_path, name):
    for path in ("etc/hosts", "sbin/init", "usr/bin/curl", "usr/lib/systemd/systemd"):
        (tmp_path / "tree" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / path).touch(0o755)
    image = converted(partitioned(tmp_path / "disk.raw", tmp_path / "tree", 8), name)
    before = digest(image)
    lacks = refusal(rehearse, image).partition("it has no ")[2].split(", no ")
    assert {"cloud-init", "python3", "iptables", "BIOS boot loader"} <= set(lacks)
    assert not {"curl", "systemd", "/sbin/init"} & set(lacks)
    assert digest(image) == before


def test_files_that_are_no_disks_are_refused(rehearse, tmp_path):
    (tmp_path / "notes.img").write_text("hello")
    assert "has no partition table" in refusal(rehearse, tmp_path / "notes.img")
    assert "disk.raw: Not found" in refusal(rehearse, converted(tmp_path / "notes.img", "notes.tar.gz"))
    (tmp_path / "disk.raw").symlink_to(tmp_path / "notes.img")
    assert "not a plain file" in refusal(rehearse, converted(tmp_path / "disk.raw", "link.tar.gz"))
    (tmp_path / "empty").mkdir()
    assert "holds a Linux system" in refusal(rehearse, partitioned(tmp_path / "data.img", tmp_path / "empty", 8))


def test_a_node_boots_from_an_image_with_its_own_boot_loader(rehearse, tmp_path):
    if not (find_tool("mkfs.vfat") and BOOT_CODE.exists()):
        pytest.skip("it needs the packages syslinux and dosfstools")
    root, kernel = choose_rootfs(OPERATING_SYSTEMS["bookworm"]), fetch_kernel()
    make_rootfs(root)
    raw = partitioned(tmp_path / "disk.raw", root.path, 4096)
    (tmp_path / "root").mkdir()
    variables = {"START": str(START), "IMAGE": str(raw), "KERNEL": str(kernel), "VERSION": kernel_version(kernel)}
    subprocess.run(["unshare", "--mount", "sh", "-euc", INSTALL], cwd=tmp_path, env=os.environ | variables, check=True)
    add_boot_partition(raw, tmp_path / "boot")
    image = converted(raw, "disk.qcow2")
    raw.unlink()
    before = digest(image)

    cluster = rehearse("os: bookworm", virtual=["node"], image=image)
    assert cluster.rehearsal.disk_notes == [f"{image} has no udev rules for Google's disk names"]
    disk = "/dev/disk/by-id/scsi-0Google_PersistentDisk_persistent-disk-0"
    assert cluster.sh("node", f"cat /etc/origin; readlink -f {disk}").split() == ["mine", "/dev/sda"]
    cluster.verify()
    assert digest(image) == before
