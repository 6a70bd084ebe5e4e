"""Tells whether a Node's machine still exists."""

from __future__ import annotations

import re

from trustygen.cluster.gce.compute import Compute

_INSTANCE_NAME = re.compile(r"[a-z][-a-z0-9]*")


def is_gone(compute: Compute, name: str) -> bool:
    """Whether no zone of the project has the instance. The spec may lack zones in which nodes run."""
    if not _INSTANCE_NAME.fullmatch(name):  # then the Node is not named after an instance
        return False
    return compute.instance_id(name) is None and not compute.in_every_zone("instances", f"name eq '{name}'")
