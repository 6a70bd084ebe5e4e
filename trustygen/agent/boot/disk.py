"""The master disk, which holds etcd's data and the cluster's secrets; and a node's local SSDs."""

import glob
import mmap
import os
import stat

from ..base.machine import MASTER_DISK, STATE, Machine
from ..base.system import Failure, flush, log, read_text, remove, require, require_tools, run, write_file
from ..clients import metadata
from ..clients.web import Unreachable

NEW_DISK_KEY = "trustygen-new-disk"  # the instance was made with a disk that nothing has ever had
_FORMAT = "1"
_LABEL = "trustygen"
_FORMATTING = STATE + "/formatting"  # the disk was proven blank, and mkfs has not finished
_HAS_SEEN_DISK = STATE + "/has-seen-master-disk"
# The first name comes from Google's udev rules, which an image may lack, and the second from udev's own.
_NAMES = ("/dev/disk/by-id/google-{}", "/dev/disk/by-id/scsi-0Google_PersistentDisk_{}")
_NO_SIGNATURE = 2  # blkid's status
_UNCORRECTED = 4  # from this status on, e2fsck has left errors
_BLOCK = 4 << 20


def mount_master_disk(machine: Machine) -> None:
    require_tools("blkid", "e2fsck", "mkfs.ext4")
    folder = machine.path(MASTER_DISK)
    if not os.path.ismount(folder):
        device = _await_device(machine, "master-pd")
        if not device:
            message = "no disk with the device name master-pd came in {} s: attach one"
            raise Failure("master-disk-missing", message.format(machine["DEADLINE_DISK"]))
        check_or_format(machine, device)
        os.makedirs(folder, exist_ok=True)
        require(["mount", "-t", "ext4", "-o", "noatime", device, folder], "master-disk-failed", "mount")
    if not os.path.exists(folder + "/format"):
        write_file(folder + "/format", _FORMAT + "\n")
    if read_text(folder + "/format").strip() not in ("", _FORMAT):
        raise Failure("master-disk-foreign", "a newer trustygen has laid out the master disk")
    if not os.path.isdir(folder + "/etcd"):
        os.mkdir(folder + "/etcd", 0o700)


def check_or_format(machine: Machine, device: str) -> None:
    content, formatting = _signatures(device), machine.path(_FORMATTING)
    is_new = _is_new(machine)
    write_file(machine.path(_HAS_SEEN_DISK), "")
    flush(machine.path(STATE))
    if content == "LABEL={} TYPE=ext4".format(_LABEL):
        checked = run(["e2fsck", "-p", device])
        if checked.status >= _UNCORRECTED:
            raise Failure("master-disk-failed", "e2fsck: " + checked.output + checked.errors)
    elif content:
        message = "the master disk holds {}, not ext4 labelled {}, and is left as it is"
        raise Failure("master-disk-foreign", message.format(content, _LABEL))
    else:
        if not (is_new or os.path.exists(formatting)):
            require_blank(device)
        log("formatting the blank master disk")
        write_file(formatting, "")
        require(["mkfs.ext4", "-q", "-F", "-m", "0", "-L", _LABEL, device], "master-disk-failed", "mkfs.ext4")
    remove(formatting)
    flush(machine.path(STATE))


def _is_new(machine: Machine) -> bool:
    """Whether the instance's maker vouches that the disk is blank. That holds only until the first look at it."""
    if os.path.exists(machine.path(_HAS_SEEN_DISK)):
        return False
    try:
        return metadata.get(machine, "instance/attributes/" + NEW_DISK_KEY) is not None
    except Unreachable:
        return False


def _signatures(device: str) -> str:
    """What is on the disk, such as `LABEL=x TYPE=ext4` or `PTTYPE=gpt`. Empty if blkid finds nothing."""
    probed = run(["blkid", "-p", "-o", "export", device])
    if probed.status not in (0, _NO_SIGNATURE):
        return "TYPE=ambiguous"
    return " ".join(
        sorted(line for line in probed.output.split("\n") if line.startswith(("TYPE=", "LABEL=", "PTTYPE=")))
    )


def require_blank(device: str) -> None:
    """No signature proves nothing: an encrypted volume has none. Only zeros from end to end do."""
    try:
        is_blank = _holds_only_zeros(device)
    except OSError as error:
        raise Failure("master-disk-failed", "cannot read the master disk: {}".format(error.strerror)) from error
    if not is_blank:
        raise Failure("master-disk-foreign", "the master disk holds data of no known kind, and is left as it is")


def _holds_only_zeros(device: str) -> bool:
    """Read past the page cache, which holds what the boot has just downloaded. That takes an aligned buffer."""
    descriptor, buffer, zeros = os.open(device, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, _BLOCK), bytes(_BLOCK)
    try:
        sizes = iter(lambda: os.readv(descriptor, [buffer]), 0)
        return all(buffer[:size] == zeros[:size] for size in sizes) and os.lseek(descriptor, 0, os.SEEK_CUR) > 0
    finally:
        os.close(descriptor)


def grow(machine: Machine, filled: str) -> str:
    """Returns the master disk's size. Unless that is `filled`, its mounted file system first grows to it."""
    for row in (line.split() for line in read_text("/proc/self/mountinfo").splitlines()):
        if row[4] == machine.path(MASTER_DISK):
            size, device = read_text("/sys/dev/block/{}/size".format(row[2])), row[row.index("-") + 2]
            if size != filled:
                require(["resize2fs", device], "disk-not-grown", "the master disk is larger than its file system")
            return size
    return ""


def mount_local_ssds(machine: Machine) -> None:
    """Each goes to /mnt/disks/ssdN. Google blanks them when the machine stops."""
    for number in range(int(machine["LOCAL_SSDS"] or 0)):
        require_tools("blkid", "mkfs.ext4")
        folder, name = machine.path("/mnt/disks/ssd{}".format(number)), "local SSD {}".format(number)
        if os.path.ismount(folder):
            continue
        device = _await_device(machine, "local-nvme-ssd-{}".format(number), nvme_namespace=number + 1)
        if not device:
            raise Failure("host-setup-failed", "{} did not come in {} s".format(name, machine["DEADLINE_DISK"]))
        if run(["blkid", "-p", device]).status == _NO_SIGNATURE:
            require(["mkfs.ext4", "-q", "-F", "-m", "0", device], "host-setup-failed", name + ": mkfs.ext4")
        os.makedirs(folder, exist_ok=True)
        require(["mount", "-o", "noatime", device, folder], "host-setup-failed", name + ": mount")


def _await_device(machine: Machine, name: str, nvme_namespace: int = 0) -> str:
    """Empty if it does not come. Without udev's names, a local SSD is a namespace of the controller `nvme_card`."""

    def find() -> str:
        paths = [pattern.format(name) for pattern in _NAMES]
        for model in sorted(glob.glob(machine.path("/sys/class/nvme/*/model"))) if nvme_namespace else []:
            if read_text(model).strip() == "nvme_card":
                paths.append("/dev/{}n{}".format(model.split("/")[-2], nvme_namespace))
        present = (path for path in map(machine.path, paths) if os.path.exists(path))
        return next((path for path in present if stat.S_ISBLK(os.stat(path).st_mode)), "")

    machine.clock.wait_until(machine.number("DEADLINE_DISK"), find)
    return find()
