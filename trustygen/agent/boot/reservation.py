"""The share of this machine that is kept for the system. compiler/plan/reservations.py foresees the same amounts."""

import os


def for_size(resources: "list[str]", cpus: int, mib: int) -> str:
    """A value for kubelet's --kube-reserved."""
    amounts = {"cpu": "{}m".format(50 + 10 * cpus), "memory": "{}Mi".format(min(mib * 15 // 100, 512 + mib * 4 // 100))}
    return ",".join("{}={}".format(resource, amounts[resource]) for resource in resources)


def for_this_machine(resources: "list[str]") -> str:
    return for_size(resources, os.cpu_count() or 1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20)
