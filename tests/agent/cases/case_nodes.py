"""When nodes may join, their labels and taints, and kubelet's serving certificate."""

import base64
import json
import os
from types import SimpleNamespace

from agent.addons import join_tokens
from agent.base.machine import PKI
from agent.base.releases import Release
from agent.base.system import read_bytes
from agent.nodes import node, node_controller, serving_certificates
from support import BUILT, MachineCase

EARLIER = {"labels": ["old=1", "tier=a"], "taints": ["gone=:NoSchedule"]}
WANTED = {"labels": ["tier=b"], "taints": ["new=x:NoExecute"]}


class Joining(MachineCase):
    def seconds_waited(self, controllers_start_after):
        clock = self.machine.clock
        began = clock.uptime()
        api = SimpleNamespace(answers=lambda path: clock.uptime() >= began + controllers_start_after)
        join_tokens.await_signer(self.machine, api)
        return round(clock.uptime() - began)

    def test_the_token_waits_for_the_controllers_but_not_for_long(self):
        self.install("master")
        self.assertEqual([self.seconds_waited(start) for start in (0, 2, 600)], [0, 2, 5])

    def test_every_token_is_published_after_several_renewals(self):
        self.install("master")
        self.write(PKI + "/join-token", "third.c")
        self.write(PKI + "/join-token.previous", "second.b\nfirst.a\n")
        posted = []
        api = SimpleNamespace(attempt=lambda method, path, body: posted.append(body), send=lambda *request: None)
        join_tokens.publish(self.machine, api)
        self.assertEqual([body["stringData"]["token-id"] for body in posted], ["third", "second", "first"])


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


class ServingCertificates(MachineCase):
    def objection(self, request, name="n1", address="10.0.0.5", usages=("server auth",)):
        self.install("master")
        self.write(PKI + "/apiserver.crt", read_bytes(os.path.join(BUILT, "apiserver.crt")))
        spec = {"request": base64.b64encode(read_bytes(os.path.join(BUILT, request))), "usages": usages}
        found = {"metadata": {"name": name}, "status": {"addresses": [{"type": "InternalIP", "address": address}]}}
        return serving_certificates.objection(self.machine, spec, found)

    def test_only_the_nodes_own_name_and_address_are_signed(self):
        self.assertEqual(self.objection("own.csr"), "")
        self.assertIn("more than the node", self.objection("greedy.csr"))
        self.assertIn("subject", self.objection("own.csr", name="n2"))
        self.assertIn("more than serving", self.objection("own.csr", usages=("server auth", "client auth")))
        self.assertIn("the API server", self.objection("api.csr", name="kubernetes"))
        self.assertIn("outside", self.objection("api.csr", name="kubernetes", address="192.0.2.1"))
        self.assertIn("cannot be read", self.objection("soon.crt"))
