"""The command lines of QEMU and of its DHCP server, for a machine that looks like a Compute Engine instance."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Network
from pathlib import Path

from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.rehearse.settings import SEARCH_DOMAINS, Settings
from trustygen.lab.rehearse.tools import tool

QEMU = "qemu-system-x86_64"
PROCESSORS = 2
MEMORY_MB = 3072
BOOT_DISK_GB = 10
KERNEL_FILE = "vmlinuz"  # in the folder that Settings.kernel names
_KVM = ("-accel", "kvm", "-cpu", "host")
_BOOT_DEVICE = "persistent-disk-0"
# The kernel has NVMe and ext4 built in, and so needs no initrd.
_KERNEL_OPTIONS = "root=/dev/nvme0n1 rw rootwait console=ttyS0 loglevel=4"
# QEMU translates a program anew for every address at which it is loaded.
_EMULATION_OPTIONS = "norandmaps mitigations=off init_on_alloc=0 no_timer_check"


def kvm_works() -> bool:
    """Whether KVM works. Without the processor's support, /dev/kvm may be a kind that boots no usual kernel."""
    if not {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()) or not os.access("/dev/kvm", os.W_OK):
        return False
    command = [tool(QEMU), *_KVM, "-nodefaults", "-display", "none", "-S", "-monitor", "stdio"]
    try:
        return subprocess.run(command, input=b"quit\n", capture_output=True, timeout=10, check=False).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def qemu_command(
    settings: Settings, machine: Machine, boot_disk: Path, disks: Mapping[str, Path], tap: str, console: str
) -> list[str]:
    """The command of a QEMU that speaks QMP on stdio, starts paused, and exits on a restart or power-off."""
    processor = _KVM if settings.kvm else ("-accel", "tcg,thread=multi", "-cpu", "Nehalem")
    return [
        *(tool(QEMU), "-name", machine.name, "-nodefaults", "-no-user-config", "-display", "none"),
        *("-qmp", "stdio", "-S", "-no-reboot"),
        *("-machine", "pc", *processor, "-smp", str(PROCESSORS), "-m", str(MEMORY_MB)),
        *("-smbios", "type=0,vendor=Google"),
        *("-smbios", f"type=1,manufacturer=Google,product=Google Compute Engine,serial=GoogleCloud-{machine.id:X}"),
        *("-chardev", f"serial,id=console,path={console}", "-serial", "chardev:console"),
        # In Compute Engine's slots, so that the interface is called ens4.
        *("-device", "virtio-scsi-pci,addr=3"),
        *("-netdev", f"tap,id=net,ifname={tap},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,addr=4,netdev=net,mac={machine.mac_address},romfile="),
        *("-device", "virtio-rng-pci,addr=5"),
        *_disks(settings, boot_disk, disks),
    ]


def _disks(settings: Settings, boot_disk: Path, disks: Mapping[str, Path]) -> Iterator[str]:
    yield from _drive("boot", boot_disk, "qcow2")
    if settings.kernel:
        yield from ("-device", f"nvme,addr=6,drive=boot,serial={_BOOT_DEVICE}")
        options = _KERNEL_OPTIONS if settings.kvm else f"{_KERNEL_OPTIONS} {_EMULATION_OPTIONS}"
        yield from ("-kernel", str(Path(settings.kernel, KERNEL_FILE)), "-append", options)
    else:
        yield from ("-device", f"{_persistent_disk('boot', _BOOT_DEVICE, 1)},bootindex=0")
    for target, (name, image) in enumerate(disks.items(), 2):
        yield from _drive(f"disk{target}", image, "raw")
        yield from ("-device", _persistent_disk(f"disk{target}", name, target))


def _drive(drive: str, image: Path, kind: str) -> tuple[str, str]:
    # A guest's flush still reaches the host's page cache, and that survives the end of QEMU.
    return "-drive", f"if=none,id={drive},format={kind},cache=unsafe,file={str(image).replace(',', ',,')}"


def _persistent_disk(drive: str, name: str, target: int) -> str:
    return f"scsi-hd,drive={drive},scsi-id={target},vendor=Google,product=PersistentDisk,device_id={name}"


def dnsmasq_command(settings: Settings, machine: Machine, tap: str) -> list[str]:
    """The command of a DHCP server for one machine, with the lease that Compute Engine gives."""
    address, gateway = machine.address, machine.gateway
    options = {
        "netmask": "255.255.255.255",
        "router": gateway,
        "classless-static-route": f"{gateway}/32,0.0.0.0,0.0.0.0/0,{gateway}",
        "mtu": machine.mtu,
        "dns-server": settings.metadata_address,
        "domain-name": SEARCH_DOMAINS[0],
        "domain-search": ",".join(SEARCH_DOMAINS),
        "12": machine.name,  # the host name
    }
    return [
        # --no-daemon also keeps its user, without which it would not die with the hub.
        *(tool("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping"),
        *(f"--interface={tap}", "--except-interface=lo", "--bind-interfaces", "--dhcp-authoritative"),
        f"--dhcp-range={address},{address},{IPv4Network(settings.nodes).netmask},24h",
        # cloud-init's first request and the system's have different client ids, and must get the one address.
        "--dhcp-ignore-clid",
        *(
            f"--dhcp-option-force={'' if name.isdigit() else 'option:'}{name},{value}"
            for name, value in options.items()
        ),
    ]
