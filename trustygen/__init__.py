"""Build, check and boot-test the cloud-config of your own Kubernetes on Google Compute Engine.

The names in `__all__` are the public API. Every other module may change.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trustygen.version import __version__

if TYPE_CHECKING:
    from trustygen.api import add_secret, build, check, deep_check, init_secrets, remove_secret, stage, write
    from trustygen.compiler.emit.bundle import Bundle
    from trustygen.compiler.pipeline import Build
    from trustygen.errors import DeadlineError, InputError, MachineError, OperationError, TrustygenError
    from trustygen.findings import Finding, Origin
    from trustygen.lab.deep.verdict import Verdict

__all__ = [
    "Build",
    "Bundle",
    "DeadlineError",
    "Finding",
    "InputError",
    "MachineError",
    "OperationError",
    "Origin",
    "TrustygenError",
    "Verdict",
    "__version__",
    "add_secret",
    "build",
    "check",
    "deep_check",
    "init_secrets",
    "remove_secret",
    "stage",
    "write",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that `trustygen --help` does not pay for the library.
    if name not in __all__:
        raise AttributeError(f"module 'trustygen' has no attribute {name!r}")
    homes = (import_module(f"trustygen.{home}") for home in ("errors", "findings", "compiler.emit.bundle", "api"))
    return next(getattr(home, name) for home in homes if hasattr(home, name))
