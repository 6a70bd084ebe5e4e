"""The clients of containerd and Docker, against the bytes that the real ones sent. record.py took them."""

import socket
import threading

from agent.clients.containerd import Containerd
from agent.clients.docker import Docker
from agent.clients.runtime import RuntimeBroken
from agent.clients.web import Unreachable
from support import MachineCase, recorded

KINDS = {"containerd": Containerd, "docker": Docker}


class Clients(MachineCase):
    def listen(self):
        self.sockets = getattr(self, "sockets", 0) + 1
        path, listener = "{}/{}.sock".format(self.root, self.sockets), socket.socket(socket.AF_UNIX)
        self.addCleanup(listener.close)
        listener.bind(path)
        listener.listen(1)
        return path, listener

    def replaying(self, kind, scene):
        """A client whose server answers only the very requests that the real one was sent."""
        path, listener = self.listen()

        def serve():
            for exchange in recorded(kind)[scene]:
                with listener.accept()[0] as connection:
                    if connection.recv(65536) == exchange["request"].encode("latin-1"):
                        connection.sendall(exchange["reply"].encode("latin-1"))
                        while connection.recv(65536):
                            pass

        threading.Thread(target=serve, daemon=True).start()
        return KINDS[kind](path, 30)

    def test_a_running_container(self):
        for kind in KINDS:
            self.replaying(kind, "check").check(30)
            (found,) = self.replaying(kind, "etcd").containers("kube-system", "etcd-master")
            self.assertEqual((found.name, found.state, found.attempt, len(found.pod_uid)), ("etcd", "running", 0, 32))
            self.assertLess(abs(recorded(kind)["time"] - found.created), 900)
            self.assertRegex(found.image, "^sha256:")

    def test_a_container_that_has_exited(self):
        for kind in KINDS:
            runs = self.replaying(kind, "crashed").containers("kube-system", "kube-scheduler-master")
            self.assertIn(("exited", 1), [(run.state, run.exit_code) for run in runs])

    def test_containerd_says_why_its_cri_plugin_did_not_load(self):
        with self.assertRaisesRegex(RuntimeBroken, 'failed to load: .*snapshotter "absent"'):
            self.replaying("containerd", "without_cri").check(30)

    def test_a_frozen_runtime_is_told_from_an_absent_one(self):
        for kind in KINDS.values():
            for path, timed_out in ((self.listen()[0], True), (self.root + "/absent", False)):
                with self.assertRaises(Unreachable) as caught:
                    kind(path, 0.05).check(0.05)
                self.assertEqual(caught.exception.timed_out, timed_out)
