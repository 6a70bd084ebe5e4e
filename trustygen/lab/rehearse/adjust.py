"""Edits a guest's root filesystem before its first boot, so that the user-data runs unchanged.

This runs after the switch of root: no link in a root filesystem can lead a write to the host.
"""

from __future__ import annotations

import re
import shutil
import uuid
from pathlib import Path

from trustygen.artifacts.system_programs import SYSTEM_PATH
from trustygen.lab import linux
from trustygen.lab.rehearse.settings import METADATA_NAME, SEARCH_DOMAINS, Settings

_HOME = Path("/usr/lib/rehearsal")
_CLOUD_CONFIG = """\
datasource_list: [GCE]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
users: [root]
disable_root: false
ssh_keys: {}
no_ssh_fingerprints: true
ssh: {emit_keys_to_console: false}
"""
# cloud-init reads no DMI in a container. Its local stage would ask DHCP for the address that eth0 already has.
_GCE_DATASOURCE = """

def platform_reports_gce():
    return True


if "DataSourceGCELocal" in globals():
    DataSourceGCELocal.perform_dhcp_setup = False
"""
_UNWANTED_UNITS = (
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "console-getty.service",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "multipathd.service",
    "networking.service",
    "serial-getty@ttyS0.service",
    "snapd.seeded.service",  # cloud-init waits for it
    "snapd.service",
    "snapd.socket",
)
_NETWORK_UNITS = ("systemd-networkd.service", "systemd-networkd-wait-online.service")
RUNC_NAMES = ("runc", "docker-runc")
# A virtual machine has no edits to make.
_RUNC = """\
#!/bin/sh
[ -f {home}/runc.sed ] || exec "{real}" "$@"
previous=
for argument; do
  case $previous in
    --bundle | -b) sed -E -i -f {home}/runc.sed "$argument/config.json" ;;
    --process | -p) sed -E -i -f {home}/runc.sed "$argument" ;;
  esac
  previous=$argument
done
exec "{real}" "$@"
"""
# A privileged container gets a fresh /proc and /sys, past the guest's masks.
_HOST_SETTINGS = ("/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm", "/proc/sysrq-trigger", "/sys/module")


def guest_environment() -> dict[str, str]:
    return {"PATH": SYSTEM_PATH, **_no_cloud_probes()}


def _no_cloud_probes() -> dict[str, str]:
    """The variables that keep kubelet from looking for credentials at the link-local metadata address."""
    return {"AWS_EC2_METADATA_DISABLED": "true", "GCE_METADATA_HOST": METADATA_NAME}


def datasource_files(root: Path) -> list[Path]:
    patterns = ("usr/lib/python*/*-packages", "usr/local/lib/python*/*-packages")
    return [path for pattern in patterns for path in root.glob(f"{pattern}/cloudinit/sources/DataSourceGCE.py")]


def adjust_guest(settings: Settings, name: str, address: str) -> None:
    """Fit a root filesystem for namespaces."""
    if (_HOME / "adjusted").exists():
        return
    own = f"{address} {name}.{SEARCH_DOMAINS[0]} {name}"
    write_text("/etc/hosts", f"127.0.0.1 localhost\n{own}\n{settings.metadata_address} {METADATA_NAME}\n")
    write_text("/etc/hostname", f"{name}\n")
    write_text("/etc/machine-id", f"{uuid.uuid4().hex}\n")
    configure_minimal_root(settings)
    disable_cloud_probes(settings)
    for path in datasource_files(Path("/")):
        path.write_bytes(path.read_bytes() + _GCE_DATASOURCE.encode())
    if settings.init == "systemd":
        write_text("/etc/systemd/journald.conf.d/rehearsal.conf", "[Journal]\nReadKMsg=no\nAudit=\n")
        _mask(_NETWORK_UNITS)
    _remove_hardware_settings()
    _wrap_runc()
    _disable_swap()
    write_text(_HOME / "adjusted", "")


def configure_minimal_root(settings: Settings) -> None:
    """Set the resolver, and keep cloud-init and systemd from what a minimal root filesystem cannot do."""
    write_text("/etc/resolv.conf", f"search {' '.join(SEARCH_DOMAINS)}\nnameserver {settings.metadata_address}\n")
    write_text("/etc/cloud/cloud.cfg.d/99_rehearsal.cfg", _CLOUD_CONFIG)
    if settings.init == "systemd":
        write_text("/etc/cloud/cloud.cfg.d/99_rehearsal_locale.cfg", 'locale: "false"\n')
        _mask(_UNWANTED_UNITS)


def disable_cloud_probes(settings: Settings) -> None:
    if settings.init == "systemd":
        variables = " ".join(f"{name}={value}" for name, value in _no_cloud_probes().items())
        write_text("/etc/systemd/system.conf.d/rehearsal.conf", f"[Manager]\nDefaultEnvironment={variables}\n")
    else:
        _override_upstart_jobs(settings.jobs)


def _mask(units: tuple[str, ...]) -> None:
    for unit in units:
        Path("/etc/systemd/system", unit).unlink(missing_ok=True)
        Path("/etc/systemd/system", unit).symlink_to("/dev/null")


def _override_upstart_jobs(jobs: list[str]) -> None:
    """Set the variables in each JOB.override, as upstart has no default environment."""
    stanzas = "".join(f"env {name}={value}\n" for name, value in _no_cloud_probes().items())
    for job in {*jobs, *(path.stem for path in Path("/etc/init").glob("*.conf"))}:
        override = Path(f"/etc/init/{job}.override")
        write_text(override, (override.read_text() + "\n" if override.exists() else "") + stanzas)


def runc_edits(*, may_raise_limits: bool) -> str:
    """A sed script that takes out of a container's configuration what the sandbox cannot grant."""
    missing = [*linux.WITHHELD, *([] if may_raise_limits else ["sys_resource"])]
    capability = f'"CAP_({"|".join(missing).upper()})"'
    paths = ",".join(f'"{path}"' for path in _HOST_SETTINGS)
    edits = [f"s/,{capability}//g", f"s/{capability},?//g"]
    edits.append(f'/"readonlyPaths":/! s|"linux":\\{{"|"linux":{{"readonlyPaths":[{paths}],"|')
    if not may_raise_limits:
        edits.append('s/"oomScoreAdj":-[0-9]+/"oomScoreAdj":0/')
    return "\n".join(edits) + "\n"


def runc_wrapper(real: str) -> str:
    """A script that applies `runc_edits` and runs `real`, which the shell expands."""
    return _RUNC.format(home=_HOME, real=real)


def _wrap_runc() -> None:
    """Replace runc by its wrapper. A runtime that the machine installs later brings its own wrapper."""
    write_text(_HOME / "runc.sed", runc_edits(may_raise_limits=linux.has_capability("sys_resource")))
    found = filter(None, (shutil.which(name, path=SYSTEM_PATH) for name in RUNC_NAMES))
    for program in {Path(path).resolve() for path in found}:
        real = program.rename(_HOME / program.name)
        write_text(program, runc_wrapper(str(real)))
        program.chmod(0o755)


def _remove_hardware_settings() -> None:
    """Keep a cloud image from waiting for disks and DHCP, and mountall from making /sys writable."""
    write_text("/etc/fstab", "")
    if Path("/etc/network/interfaces").exists():
        write_text("/etc/network/interfaces", "auto lo\niface lo inet loopback\n")
    if (built_in := Path("/lib/init/fstab")).exists():
        write_text(built_in, re.sub(r"(?m)^\S+\s+/(sys|dev|proc/).*\n", "", built_in.read_text()))


def _disable_swap() -> None:
    """Disable swapon and swapoff, which would act on the host's kernel."""
    for name in ("swapon", "swapoff"):
        if found := shutil.which(name, path=SYSTEM_PATH):
            write_text(found, "#!/bin/sh\n")
            Path(found).chmod(0o755)


def write_text(path: str | Path, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).unlink(missing_ok=True)  # it may be a link
    Path(path).write_text(text)
