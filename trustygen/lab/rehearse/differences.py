"""Lists the ways in which a rehearsal differs from Compute Engine."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from pathlib import Path

from trustygen.compiler.spec.model import Cluster
from trustygen.lab import linux
from trustygen.lab.rehearse import cgroups
from trustygen.lab.rehearse.rootfs import Rootfs
from trustygen.lab.rehearse.settings import DISK_MB, Settings, are_all_virtual
from trustygen.lab.rehearse.vm.boot_disk import kernel_version
from trustygen.lab.rehearse.vm.qemu import MEMORY_MB, PROCESSORS
from trustygen.wording import abridged


def sandbox_differences(cluster: Cluster, rootfs: Rootfs, settings: Settings) -> Iterator[str]:
    has_namespaces = not are_all_virtual(settings.virtual)
    if has_namespaces or not settings.image:
        yield rootfs.describe()
    if has_namespaces:
        yield from _of_namespaces(settings)
    if settings.virtual:
        yield from _of_virtual_machines(settings)
    yield "there is no firewall and no route out"
    yield (
        f"the metadata server and resolver ({settings.metadata_address}), the bucket and the Compute API are"
        " trustygen's own stand-ins; the secrets are made for this run"
    )
    if cluster.uses_secret_manager or cluster.gce.iam == "managed":
        yield (
            "IAM and Secret Manager are stand-ins too, in which `up` makes every account and grants hold at once"
            if settings.is_fleet
            else "both machines have one account that exists, and gce.secrets is left out; --fleet rehearses both"
        )
    device = "a SCSI disk" if settings.is_virtual("master") else "a loop device"
    yield f"the master disk is {device} of {DISK_MB} MB, not {cluster.master.disk_gb} GB"
    if settings.is_fleet:
        yield (
            "`up` makes the network, and the API has no external address: gce.network, gce.subnet, gce.api_networks"
            " and gce.service_account are left out, and any image boots the root filesystem"
        )
        yield "an instance that is stopped or deleted loses power at once, and groups run no health checks"
    elif others := [name for name in cluster.pools if name != settings.pool]:
        shown = abridged(others, 5)
        yield f"only a machine of the pool {settings.pool} boots; --pool chooses among the others: {shown}"


def _of_namespaces(settings: Settings) -> Iterator[str]:
    version = "v2" if cgroups.is_v2(cgroups.hierarchies()) else "v1"
    machines, there = ("machines that are not virtual", "in namespaces, ") if settings.virtual else ("machines", "")
    yield (
        f"{machines} are namespaces on the host's kernel ({platform.release()}), with its processors, memory and"
        f" cgroups ({version}, already mounted); machine types and boot disk sizes play no part"
    )
    oom = "" if linux.has_capability("sys_resource") else ", and lifts negative OOM scores to 0"
    for sentence in (
        "machines cannot load modules, set the clock, swap, or change sysctls outside net.*; /sys is read-only",
        f"runc is wrapped, so that privileged containers cannot do so either{oom}",
        "cloud-init is told that it runs on Compute Engine, and leaves the network, disks, users and SSH keys alone",
        "eth0 is set up before init starts, not by DHCP",
        "a power cut kills every process at once, but writes in the host's page cache survive it",
    ):
        yield there + sentence


def _of_virtual_machines(settings: Settings) -> Iterator[str]:
    machines = f"virtual machines ({', '.join(settings.virtual)}) have {PROCESSORS} processors and {MEMORY_MB} MB, and"
    if settings.kvm:
        yield f"{machines} run under KVM"
    else:
        yield (
            f"{machines} are emulated, because KVM does not work on this host; every deadline, and the"
            f" monitor's timeout and startup allowance, are {settings.slowdown} times as long"
        )
    if settings.kernel:
        yield (
            f"they boot Debian's kernel {kernel_version(Path(settings.kernel))} with no boot loader or initrd, and"
            " cloud-init leaves their network, disks, users and SSH keys alone"
        )
    else:
        yield f"they boot a copy of {settings.image}, by BIOS"
    yield "their disk gets the metadata server's address in /etc/hosts, and a service for `rehearse exec`"
