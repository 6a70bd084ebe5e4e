"""Why a machine fails or warns: the codes that the scripts and the agent report, and those that their reader adds."""

from __future__ import annotations

from trustygen.cluster.status.machine_codes.etcd import *  # noqa: F403
from trustygen.cluster.status.machine_codes.health import *  # noqa: F403
from trustygen.cluster.status.machine_codes.installing import *  # noqa: F403
from trustygen.findings import Code

# Found by reading reports, or the lack of them
MACHINE_STOPPED = Code("machine-stopped", cause="The instance is stopped or suspended.", cure="Start it.")
NO_REPORT = Code(
    "no-report",
    cause="The instance runs, and has published no report since it started.",
    cure="Read its serial console with `trustygen logs`. The image must run cloud-init on the key user-data.",
)
HEARTBEAT_STOPPED = Code(
    "heartbeat-stopped",
    cause="The machine's last report is more than three heartbeats old.",
    cure="Read its serial console with `trustygen logs`, and reset it if it hangs. Check your own clock too.",
)
REPORT_UNREADABLE = Code(
    "report-unreadable",
    cause="The machine's report is damaged, or of a newer format.",
    cure="Upgrade trustygen, or wait for the next heartbeat to replace the report.",
)
WAIT_TIMED_OUT = Code(
    "wait-timed-out",
    cause="A machine was still on its way when the time ran out.",
    cure="`trustygen status --wait` goes on waiting; `trustygen logs` collects the evidence.",
)

BY_NAME = {code.name: code for code in list(globals().values()) if isinstance(code, Code)}


def known(name: str | None) -> Code:
    """A report can hold any word; only ours become findings' codes."""
    return BY_NAME.get(name or "", STEP_FAILED)  # noqa: F405
