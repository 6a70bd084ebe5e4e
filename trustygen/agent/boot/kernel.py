"""The kernel's settings that Kubernetes needs, and those of the spec's `host`: swap, modules, sysctls and cgroups."""

import contextlib
import os
import re

from ..base.machine import RUN, Machine
from ..base.system import Failure, log, read_text, require, run, write_file

_FAILED = "host-setup-failed"
_EARLIER_SYSCTLS = RUN + "/earlier-sysctls"  # NAME VALUE: what each was before the spec set it
_CGROUPS = "/sys/fs/cgroup"


def swap_off(machine: Machine) -> None:
    """kubelet refuses to start while there is swap."""
    if machine["KEEP_SWAP"] != "true" and len(read_text(machine.path("/proc/swaps")).splitlines()) > 1:
        require(["swapoff", "-a"], _FAILED, "cannot switch swap off")


def load_modules(machine: Machine) -> None:
    for module in machine["MODULES"].split():
        if not os.path.isdir(machine.path("/sys/module", module.replace("-", "_"))):
            require(["modprobe", module], _FAILED, "host.modules: cannot load " + module)


def sysctl_path(machine: Machine, name: str) -> str:
    """As sysctl reads a name: where a dot comes first, a slash stands for a dot in an interface's name."""
    is_dotted = "." in name.partition("/")[0]
    return machine.path("/proc/sys", name.translate(str.maketrans("./", "/.")) if is_dotted else name)


def _get(machine: Machine, name: str) -> str:
    return read_text(sysctl_path(machine, name)).replace("\t", " ").rstrip("\n")


def _set(machine: Machine, name: str, value: object) -> bool:
    """Whether the sysctl has that value now."""
    try:
        if _get(machine, name) != str(value):
            with open(os.open(sysctl_path(machine, name), os.O_WRONLY | os.O_TRUNC), "wb") as stream:
                stream.write("{}\n".format(value).encode())
    except OSError:
        return False
    return True


def _try_to_set(machine: Machine, name: str, value: object) -> None:
    if not _set(machine, name, value):
        log("left {} as it is".format(name))


def _earlier_values(machine: Machine) -> "dict[str, str]":
    lines = read_text(machine.path(_EARLIER_SYSCTLS)).splitlines()
    return {name: value for name, _, value in (line.partition(" ") for line in lines)}


def _note_earlier_values(machine: Machine, values: "dict[str, str]") -> None:
    write_file(machine.path(_EARLIER_SYSCTLS), "".join("{} {}\n".format(*item) for item in sorted(values.items())))


def restore_sysctls(machine: Machine) -> None:
    """A sysctl that has left the spec gets its earlier value back."""
    earlier = _earlier_values(machine)
    for name in sorted(set(earlier) - {name for name, _ in machine.table("sysctls", 2)}):
        _try_to_set(machine, name, earlier.pop(name))
        _note_earlier_values(machine, earlier)


def tune(machine: Machine) -> None:
    """All but the first are kube-proxy's, which runs unprivileged. An old one exits unless route_localnet is set."""
    for module in ("overlay", "nf_conntrack"):
        run(["modprobe", module])
    for name, value in (("net.ipv4.ip_forward", "1"), ("net.ipv4.conf.all.route_localnet", machine["ROUTE_LOCALNET"])):
        if not _set(machine, name, value):
            raise Failure(_FAILED, "cannot set " + name)
    connections = max(131072, 32768 * len(os.sched_getaffinity(0)))
    for name, number in (("max", connections), ("tcp_timeout_established", 86400), ("tcp_timeout_close_wait", 3600)):
        _try_to_set(machine, "net.netfilter.nf_conntrack_" + name, number)


def set_sysctls(machine: Machine) -> None:
    earlier = _earlier_values(machine)
    for name, value in machine.table("sysctls", 2):
        if not os.path.isfile(sysctl_path(machine, name)):
            raise Failure(_FAILED, "host.sysctls: this kernel has no {}; does it need a module?".format(name))
        earlier.setdefault(name, _get(machine, name))
        _note_earlier_values(machine, earlier)
        if not _set(machine, name, value):
            raise Failure(_FAILED, "host.sysctls: the kernel refuses {} = {}".format(name, value))


def reserve_ports(machine: Machine) -> None:
    """Ours join those that the image or the spec has reserved."""
    name = "net.ipv4.ip_local_reserved_ports"
    _try_to_set(machine, name, ",".join(filter(None, [_get(machine, name), machine["RESERVED_PORTS"]])))


def mount_cgroups(machine: Machine) -> None:
    """systemd does this where it is init. Merely installed, as for logind on Trusty, it mounts only its own."""
    if machine["INIT"] != "upstart":
        return
    require(["mount", "--make-rshared", "/"], _FAILED, "cannot make / a shared mount")
    if not os.path.ismount(_CGROUPS):
        require(["mount", "-t", "tmpfs", "-o", "mode=755", "cgroup", _CGROUPS], _FAILED, "cannot mount " + _CGROUPS)
    rows = [line.split() for line in read_text("/proc/cgroups").splitlines()[1:]]
    for name in sorted({row[0] for row in rows if row[3] == "1"} - _mounted_controllers()):
        folder = _CGROUPS + "/" + name
        with contextlib.suppress(OSError):  # the needed ones are checked below
            os.makedirs(folder, exist_ok=True)
            if not run(["mount", "-n", "-t", "cgroup", "-o", name, "cgroup", folder]).ok:
                os.rmdir(folder)
    missing = {"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory"} - _mounted_controllers()
    if missing:
        raise Failure(_FAILED, "the kernel offers no cgroup for " + ", ".join(sorted(missing)))


def _mounted_controllers() -> "set[str]":
    options = re.findall(r"(?m)^\S+ /sys/fs/cgroup/\S+ cgroup (\S+)", read_text("/proc/mounts"))
    return set(",".join(options).split(","))
