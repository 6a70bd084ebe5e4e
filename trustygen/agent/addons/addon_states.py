"""Where the task kube-addons leaves each add-on's state, for the report."""

from ..base.machine import RUN

STATES = RUN + "/addons.json"
LEFT_BEHIND = RUN + "/addons-left"
APPLIED, PENDING, FAILED = "applied", "pending", "failed"
