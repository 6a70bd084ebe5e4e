"""What a series of machine types demands of disks, images and scheduling. The API does not tell."""

from __future__ import annotations

import re

HYPERDISK = "hyperdisk-balanced"
LOCAL_SSD_GB = 375
_SERIES_BY_GPU = {**dict.fromkeys(("t4", "p4", "p100", "v100"), "n1"), "l4": "g2", "a100": "a2", "h100": "a3"}
_LOCAL_SSD_COUNTS = {
    "n1": (*range(1, 9), 16, 24),
    **dict.fromkeys(("n2", "n2d"), (1, 2, 4, 8, 16, 24)),
    **dict.fromkeys(("c2", "c2d"), (1, 2, 4, 8)),
}
_ACCELERATOR_SERIES = re.compile(r"a\d.*|g[2-9].*|ct.*|tpu.*")


def series_of(machine_type: str) -> str:
    return "n1" if machine_type.startswith("custom-") else machine_type.partition("-")[0]


def can_attach(machine_type: str, disk_type: str) -> bool:
    series, generation = series_of(machine_type), _generation(machine_type)
    if disk_type.startswith("hyperdisk-"):
        return generation >= 3 or series in ("m1", "m2")
    if generation >= 4 or machine_type.endswith("-metal") or machine_type.startswith("a3-ultragpu"):
        return False
    if disk_type == "pd-standard":
        return generation < 3
    return disk_type == "pd-balanced" or series != "h3"


def boot_disk_type(machine_type: str) -> str:
    return "pd-balanced" if can_attach(machine_type, "pd-balanced") else HYPERDISK


def data_disk_type(machine_type: str) -> str:
    return "pd-ssd" if can_attach(machine_type, "pd-ssd") else boot_disk_type(machine_type)


def cpu_quota_metric(machine_type: str) -> str:
    series = series_of(machine_type)
    return "CPUS" if series in ("e2", "n1", "f1", "g1") else f"{series.upper()}_CPUS"


def disk_quota_use(disk_type: str, size_gb: str) -> dict[str, int]:
    """The quota that a disk counts against. `disk_type` is a name or a link."""
    metrics = {"pd-standard": "DISKS_TOTAL_GB", "pd-balanced": "SSD_TOTAL_GB", "pd-ssd": "SSD_TOTAL_GB"}
    metric = (metrics | {HYPERDISK: "HDB_TOTAL_GB"}).get(disk_type.rpartition("/")[2])
    return {metric: int(size_gb)} if metric else {}


def needs_gvnic(machine_type: str) -> bool:
    """Whether the image must have a driver for Google's own network card."""
    return _generation(machine_type) >= 3


def has_accelerators(machine_type: str) -> bool:
    """Whether the machine type has accelerators. Such machines cannot migrate, and must stop for host maintenance."""
    return bool(_ACCELERATOR_SERIES.fullmatch(series_of(machine_type)))


def accelerator_series(accelerator: str) -> str | None:
    """The series of machine types that takes this GPU; None if it is not one that we know."""
    return _SERIES_BY_GPU.get(_gpu_model(accelerator))


def gpu_quota_metric(accelerator: str) -> str:
    return f"NVIDIA_{accelerator.removeprefix('nvidia-').removeprefix('tesla-').upper().replace('-', '_')}_GPUS"


def local_ssd_counts(machine_type: str) -> tuple[int, ...] | None:
    """The numbers of local SSDs that some type of its series takes. None: it is left to Google to judge."""
    series = series_of(machine_type)
    if series in ("e2", "f1", "g1", "t2d", "n4", "n4d", "m2"):
        return ()
    if series in ("c3", "c3d", "c4", "c4d") and "-lssd" not in machine_type:
        return ()
    return _LOCAL_SSD_COUNTS.get(series)


def _gpu_model(accelerator: str) -> str:
    return accelerator.removeprefix("nvidia-").removeprefix("tesla-").partition("-")[0]


def _generation(machine_type: str) -> int:
    match = re.match(r"([a-z]+)(\d)", series_of(machine_type))
    if match is None:
        return 1
    # TPUs are numbered by the accelerator, and take Hyperdisk alone from the sixth on.
    return int(match[2]) if len(match[1]) == 1 or int(match[2]) >= 6 else 2
