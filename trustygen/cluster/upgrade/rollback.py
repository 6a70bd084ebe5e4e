"""Brings back a master whose replacement has failed. One that updates in place rolls back by itself."""

from __future__ import annotations

import copy
from dataclasses import replace

from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.instance import IMAGE_LABEL, INSTANCE, image_mark, with_hardware_of
from trustygen.cluster.fleet.kinds.machine import image_of
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.model import Resource, Session
from trustygen.cluster.fleet.operation import Operation, apply_changes
from trustygen.cluster.fleet.proposal import Proposal
from trustygen.cluster.gce.compute import metadata_items
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.cluster.status.machine import look_at
from trustygen.compiler.layout import KUBE_ENV_KEY, USER_DATA_KEY


class Rollback(Operation):
    command = "upgrade"

    def restore_masters(self, applied: Proposal) -> list[str]:
        """Make again, with its former image and release, each master that the proposal has replaced to no avail.

        Returns their names, once they have passed their gates.
        """
        restored = []
        with self.lock.held():
            for change in applied.changes:
                if change.action == "replace" and (former := self._former(applied, change.resource)):
                    name, kube_env = former.name, kube_env_of(former.metadata)
                    assert kube_env
                    session = Session(self.compute, self.cluster, self.secrets)
                    apply_changes(session, [Change("replace", former)], self.lock, self.progress)
                    secrets = self.secrets.value_for(self.cluster, former.group)
                    self.waiter.until_delivered(name, kube_env.release_id, secrets)
                    self.waiter.until_updated(name, kube_env.release_id, self.digest_of(former.group))
                    restored.append(name)
        return restored

    def _former(self, applied: Proposal, new: Resource) -> Resource | None:
        """The master as it was. None if it was not replaced, if it works, or if its image is not known."""
        if new.kind != INSTANCE:
            return None
        old = applied.live.ours[new.path]
        is_replaced = self.compute.instance_id(new.name) != old.body["id"]
        if (
            not (is_replaced and kube_env_of(old.metadata))
            or look_at(self.compute, new.name).at_gate.outcome == "ready"
        ):
            return None
        # An instance records only a digest of its image's name. The pools are replaced later, and still have theirs.
        bodies = (new.body, *(template.body["properties"] for template in applied.live.of_kind(TEMPLATE)))
        images = map(image_of, bodies)
        image = next((image for image in images if image_mark(image) == old.labels.get(IMAGE_LABEL)), None)
        if image is None:
            return None
        body = copy.deepcopy(dict(with_hardware_of(dict(old.body), new, self.cluster).body))
        body["disks"][0]["initializeParams"]["sourceImage"], body["labels"][IMAGE_LABEL] = image, image_mark(image)
        release = {key: old.metadata[key] for key in (USER_DATA_KEY, KUBE_ENV_KEY)}
        body["metadata"] = {"items": metadata_items(new.metadata | release)}
        return replace(new, body=body)
