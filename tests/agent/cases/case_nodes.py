"""A Node's labels and taints."""

import json

from agent.base.releases import Release
from agent.nodes import node, node_controller
from support import MachineCase

EARLIER = {"labels": ["old=1", "tier=a"], "taints": ["gone=:NoSchedule"]}
WANTED = {"labels": ["tier=b"], "taints": ["new=x:NoExecute"]}


class Declarations(MachineCase):
    def test_they_are_read_from_the_release(self):
        release_id = self.install("master")
        declared = node.declared_by(Release(self.machine, release_id))
        no_balancer = "node.kubernetes.io/exclude-from-external-load-balancers=true"
        self.assertEqual(declared["labels"], [no_balancer, "trustygen.io/role=master"])
        self.assertEqual(declared["taints"], [node.MASTER_LABEL + "=:NoSchedule"])

    def test_a_patch_changes_only_what_a_release_gave(self):
        patch = node.node_patch({"metadata": {}}, WANTED, EARLIER)["metadata"]
        self.assertEqual(patch["labels"], {"old": None, "tier": "b", node.TAINTS_WANTED: ""})
        request, others = (
            json.loads(patch["annotations"][node.TAINTS_WANTED]),
            {"key": "theirs", "effect": "NoSchedule"},
        )
        taints = node_controller.changed_taints([others, node.parse_taint("gone=:NoSchedule")], **request)
        self.assertEqual(taints, [others, {"key": "new", "value": "x", "effect": "NoExecute"}])
        self.assertIsNone(node.node_patch({"metadata": patch}, WANTED, EARLIER))
