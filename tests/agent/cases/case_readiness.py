"""When a machine says that the cluster works with it. The boot tests have a real API server and kubelet."""

import time

from agent.base import records
from agent.clients.kube import Api, ApiError
from agent.clients.web import Unreachable
from agent.nodes import node
from support import MonitorCase

NODE, LEASE = "/api/v1/nodes/master", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/master"
LONG_AGO = "2020-01-01T00:00:00Z"


class Objects(Api):
    def __init__(self):
        self.objects, self.writes, self.error, self.write_error = {}, [], None, None

    def send(self, method, path, body=None):
        if self.error or (method != "GET" and self.write_error):
            raise self.error or self.write_error
        if method != "GET":
            self.writes.append(body)
            return body
        if path.partition("?")[0] not in self.objects:
            raise ApiError(404, "not found")
        return self.objects[path.partition("?")[0]]


class Readiness(MonitorCase):
    def begin(self, name="node", **settings):
        self.boot(name, **settings)
        self.api = Objects()
        for caller in ("as_admin", "as_kubelet"):
            self.patch("agent.clients.kube.Api." + caller, lambda machine: self.api)
        self.patch("agent.clients.metadata.get", lambda machine, key: "22")
        self.patch("agent.monitor.keys.is_settled", lambda machine: True)
        self.patch("agent.monitor.keys.settle", lambda machine: None)
        self.ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": LONG_AGO}
        status = {"conditions": [self.ready], "nodeInfo": {"bootID": self.machine.boot_id}}
        self.node = self.api.objects[NODE] = {"metadata": {"uid": "u", "labels": {}}, "spec": {}, "status": status}
        self.renew_lease()

    def renew_lease(self):
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime(self.clock.time() + 1))
        self.api.objects[LEASE] = {"spec": {"renewTime": now}}

    def readiness(self, *moments):
        for moment in moments:
            self.look(moment)
            self.monitor.cluster.work()
            self.look(moment)
        return self.lines("readiness")[0]

    def test_a_machine_without_its_master_passes_its_gate_and_says_why_it_has_not_joined(self):
        self.begin()
        records.record(self.machine, "kube-join", "running")
        self.api.error = Unreachable("No route to host")
        self.assertRegex(self.readiness(10), "^waiting node - no answer from the API at https.*: No route to host$")
        self.assertRegex(self.readiness(310), "^failed node master-unreachable after 300 s, no answer")
        self.assertEqual((self.report.summary, self.init.calls), ("ready gate -", []))
        self.api.error = ApiError(401, "Unauthorized")
        self.assertRegex(self.readiness(320), "^waiting node - the master has not admitted")
        self.api.error = None
        self.assertRegex(self.readiness(325), "^waiting ")
        records.record(self.machine, "kube-join", "done")
        self.assertEqual(self.readiness(330), "ok node -")

    def test_a_node_that_stops_being_ready_gives_kubelets_reason(self):
        self.begin()
        self.assertEqual(self.readiness(10), "ok node -")
        news = self.report.news
        self.ready.update(status="False", message="cni plugin not initialized")
        self.assertEqual(self.readiness(30), "waiting node - its Node is not Ready: cni plugin not initialized")
        self.assertNotEqual(self.report.news, news)
        self.assertRegex(self.readiness(330), "^failed node node-not-ready ")

    def test_a_node_is_not_ready_while_it_waits_for_the_cloud_controller(self):
        self.begin(CLOUD_PROVIDER="external")
        self.node["spec"]["taints"] = [{"key": "node.cloudprovider.kubernetes.io/uninitialized"}]
        self.assertRegex(self.readiness(10), "^waiting node - its Node takes no pods")
        self.assertRegex(self.readiness(310), "^failed node node-not-initialized ")
        self.node["spec"]["taints"] = [{"key": "dedicated"}]
        self.assertEqual(self.readiness(320), "ok node -")

    def test_what_an_earlier_kubelet_or_boot_left_does_not_count(self):
        self.begin()
        self.assertEqual(self.readiness(10), "ok node -")
        self.start("kubelet", 100)
        self.look(110)
        self.assertRegex(self.lines("readiness")[0], "^waiting ")
        self.assertRegex(self.readiness(110), "^waiting node - kubelet has not reported")
        self.renew_lease()
        self.node["status"]["nodeInfo"]["bootID"] = "another"
        self.assertRegex(self.readiness(115), "^waiting ")
        self.node["status"]["nodeInfo"]["bootID"] = self.machine.boot_id
        self.assertEqual(self.readiness(120), "ok node -")

    def test_an_update_asks_again(self):
        self.begin()
        self.assertEqual(self.readiness(10), "ok node -")
        records.record(self.machine, "kube-update", "done")
        self.look(11)
        self.assertRegex(self.lines("readiness")[0], "^waiting ")
        self.assertEqual(self.readiness(11), "ok node -")

    def test_a_master_is_ready_only_while_it_takes_writes(self):
        self.begin("master")
        self.assertEqual(self.readiness(10), "ok node -")
        self.api.write_error = ApiError(500, "etcdserver: mvcc: database space exceeded")
        self.assertRegex(self.readiness(30, 330), "^failed write etcd-quota-full .*database space exceeded$")

    def is_superseded(self, moment):
        del self.api.writes[:]
        is_waiting = "instance which it replaced" in self.readiness(moment)
        self.assertEqual(
            is_waiting, any(node.SUPERSEDED in write["metadata"].get("labels", {}) for write in self.api.writes)
        )
        return is_waiting

    def test_a_node_with_the_pod_range_of_an_earlier_instance_is_given_up(self):
        self.begin(CNI="none")
        self.assertFalse(self.is_superseded(10))
        (claim,) = [write for write in self.api.writes if "podCIDR" in write.get("spec", {})]
        self.node["spec"], self.node["metadata"]["annotations"] = claim["spec"], claim["metadata"]["annotations"]
        self.assertFalse(self.is_superseded(30))
        self.machine.settings["POD_CIDR"] = "10.64.7.0/24"
        self.assertTrue(self.is_superseded(50))
        self.node["metadata"]["annotations"] = {}  # a controller gave the range, and would give it again
        self.assertFalse(self.is_superseded(70))

    def test_a_node_that_was_drained_for_an_earlier_instance_is_given_up(self):
        self.begin()
        self.node["metadata"]["labels"]["trustygen.io/retiring"] = "22"
        self.assertFalse(self.is_superseded(10))
        self.node["metadata"]["labels"]["trustygen.io/retiring"] = "21"
        self.assertTrue(self.is_superseded(30))
