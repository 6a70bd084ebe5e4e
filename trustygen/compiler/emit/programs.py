"""What runs on machines: the scripts of machine/, and the agent."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from trustygen.compiler import layout
from trustygen.compiler.emit.archive import tar
from trustygen.compiler.plan.model import File
from trustygen.data_folders import data_folder

_AGENT = Path(__file__).parents[2] / "agent"
# Only these are in the user-data. They fetch the release, which has the rest.
BOOTSTRAP = ("lib.sh", "job.sh", "kube-release.sh", "releases.sh", "report.sh")
# The agent's commands that people, jobs, kubelet and other releases' agents call as NAME.sh.
_ENTRY_POINTS = (
    "collect",
    "gate",
    "keep-addons",
    "kube-join",
    "kube-update",
    "pause",
    "preload",
    "registry-login",
    "restart-pod",
    "spot-shutdown",
)


@cache
def machine_file(name: str) -> bytes:
    return _source(data_folder("machine") / name)


@cache
def program_files() -> tuple[File, ...]:
    """The same for every machine."""
    scripts = {name: machine_file(name) for name in (*BOOTSTRAP, "fetch-release.sh", "nsenter.sh")}
    scripts |= {f"{name}.sh": machine_file("entry.sh") for name in _ENTRY_POINTS}
    modules = sorted(
        (path.relative_to(_AGENT.parent).as_posix(), _source(path), 0o644) for path in _AGENT.rglob("*.py")
    )
    return (
        File(layout.AGENT, tar(modules)),
        # The mode goes by the content, because a wheel may lose it.
        *(
            File(f"{layout.SCRIPTS}/{name}", text, 0o755 if text[:2] == b"#!" else 0o644)
            for name, text in scripts.items()
        ),
    )


def _source(path: Path) -> bytes:
    """Read as text, because a checkout may have CRLF."""
    return path.read_text(encoding="utf-8").encode()
