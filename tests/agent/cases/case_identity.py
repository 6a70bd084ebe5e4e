"""What a master issues, and what a real handshake makes of it, with this Python's own openssl."""

import base64
import os
import socket
import ssl
import threading
import time
from unittest import mock

from agent.base import x509
from agent.base.keyring import Keyring, parse_secrets
from agent.base.machine import PKI
from agent.base.releases import secrets_path
from agent.base.system import read_text, write_file
from agent.boot import pki
from agent.clients.web import Unreachable, connect, server_context, tls_context
from agent.datastore import encryption
from agent.identity import credentials, envelope, openssl, rotation, sealing
from support import BUILT, MachineCase

DAY = 86400


def folder_at(phase):
    return read_text(os.path.join(BUILT, "secrets-" + phase))


class Master(MachineCase):
    def setUp(self):
        super().setUp()
        self.install("master-encrypted")
        self.now = time.time()
        patch = mock.patch.object(self.machine.clock, "time", lambda: self.now)
        patch.start()
        self.addCleanup(patch.stop)

    def take(self, phase="new"):
        """The files of the PKI folder that this changes."""
        before = parse_secrets(read_text(self.machine.path(pki.INSTALLED)))
        write_file(secrets_path(self.machine), folder_at(phase))
        credentials.issue_own(self.machine)
        pki.unpack(self.machine)
        after = parse_secrets(read_text(self.machine.path(pki.INSTALLED)))
        return {name for name in after if before.get(name) != after[name]}

    def handshake(self, server, client, ca="ca", clients_ca=None):
        """The client's subject, as the server sees it; None if either refuses."""

        def pair(name):
            return [self.machine.path(PKI, name + suffix) for suffix in (".crt", ".key")]

        def serve():
            context = server_context(ssl.CERT_REQUIRED, clients_ca or pair(ca)[0], *pair(server))
            try:
                with listener.accept()[0] as plain, context.wrap_socket(plain, server_side=True) as connection:
                    seen.append([value for ((_, value),) in connection.getpeercert()["subject"]])
            except OSError:
                return

        seen = []
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen(1)
            thread = threading.Thread(target=serve)
            thread.start()
            try:
                context = tls_context(clients_ca or pair(ca)[0], *pair(client))
                with connect("127.0.0.1", listener.getsockname()[1], context, 10, 10):
                    thread.join()
            except Unreachable:
                thread.join()
        return seen[0] if seen else None

    def test_clients_have_the_names_that_rbac_binds(self):
        self.take()
        for name in ("kube-controller-manager", "kube-scheduler", "kube-proxy"):
            self.assertEqual(self.handshake("apiserver", name), ["system:" + name])
        self.assertEqual(self.handshake("apiserver", "kubelet")[0], "system:nodes")
        self.assertEqual(self.handshake("apiserver", "addon-manager")[0], "system:masters")

    def test_etcd_accepts_only_its_own_clients(self):
        self.take()
        for client, is_taken in (("apiserver-etcd-client", 1), ("etcd-server", 1), ("addon-manager", 0)):
            self.assertEqual(bool(self.handshake("etcd-server", client, "etcd-ca")), is_taken)

    def test_certificates_are_renewed_half_way_and_when_the_clock_or_the_names_change(self):
        self.take()
        self.assertAlmostEqual(x509.expiry(credentials.issued(self.machine)["kubelet.crt"]), self.now + 365 * DAY, -1)
        self.now += 180 * DAY
        self.assertEqual(self.take(), set())
        for days in (3, 1000, -1183):
            self.now += days * DAY
            self.assertLessEqual({"apiserver.crt", "etcd-server.key", "kubelet.crt"}, self.take())
        self.machine.settings["API_NAMES"] += " api.example.com *.example.org 2001:db8::1"
        self.assertIn("apiserver.crt", self.take())

    def test_those_that_know_only_the_old_ca_are_served_until_it_is_retired(self):
        old_ca = os.path.join(self.root, "old-ca.crt")
        write_file(old_ca, parse_secrets(folder_at("new"))["ca.crt"])
        for phase, is_served in (("new", 1), ("trust", 1), ("issue", 1), ("renew", 1), ("retire", 0)):
            changed = self.take(phase)
            self.assertEqual(bool(self.handshake("apiserver", "apiserver-kubelet-client", "ca", old_ca)), is_served)
            if phase == "renew":  # so the control plane does not restart
                self.assertEqual(changed, {"admission.crt"})

    def test_a_cluster_with_data_reads_with_a_new_key_before_it_writes_with_it(self):
        self.take()
        held = read_text(self.machine.path(PKI, "encryption.json"))
        self.assertLess(held.index("identity"), held.index("secretbox"))
        encryption.begin(self.machine)
        self.assertTrue(pki.is_outdated(self.machine))
        self.assertEqual(self.take(), {"encryption.json"})

    def test_secrets_open_only_for_the_instance_that_they_were_sealed_to(self):
        self.write("/dev/console", "")
        sealing.publish_key(self.machine)
        encoded = read_text(self.machine.path("/dev/console")).split()[-1]
        lines = ["-----BEGIN CERTIFICATE-----"] + [encoded[at : at + 64] for at in range(0, len(encoded), 64)]
        own = "\n".join(lines + ["-----END CERTIFICATE-----\n"]).encode()
        other = openssl.self_signed("other", for_sealing=True)[1]
        for certificate, opened in ((own, folder_at("new")), (other, None)):
            sealed = envelope.seal(folder_at("new"), certificate, openssl.encrypt)
            self.assertEqual(sealing.unseal(self.machine, sealed), opened)

    def test_an_enrolment_serves_one_instance_in_one_pool_until_its_ca_is_retired(self):
        rings = {phase: Keyring(parse_secrets(folder_at(phase))) for phase in ("new", "renew", "retire")}
        enrolment = rings["new"].enrolment("17", "web").decode()
        self.assertEqual([rings[phase].enrolled_pool("17", enrolment) for phase in sorted(rings)], ["web", "web", ""])
        self.assertEqual(rings["new"].enrolled_pool("18", enrolment), "")
        self.assertEqual(rings["new"].enrolled_pool("17", enrolment.replace("web", "db")), "")

    def test_a_pod_with_a_new_token_waits_for_the_new_ca_too(self):
        self.take("renew")
        keyring, pod = Keyring(parse_secrets(folder_at("renew"))), {"metadata": {"uid": "u1"}}
        volume = "/var/lib/kubelet/pods/u1/volumes/kubernetes.io~projected/kube-api-access/"
        self.write(volume + "token", base64.urlsafe_b64encode(b'{"kid": "new"}') + b".claims.signature")
        self.write(volume + "ca.crt", keyring.files["former.ca.crt"])
        self.assertFalse(rotation.has_new_volumes(self.machine, pod, {"old"}))
        self.write(volume + "ca.crt", b"-----BEGIN CERTIFICATE-----\nabc\n-----END CERTIFICATE-----\xff")
        self.assertFalse(rotation.has_new_volumes(self.machine, pod, {"old"}))
        self.write(volume + "ca.crt", keyring.trusted("ca.crt"))
        self.assertTrue(rotation.has_new_volumes(self.machine, pod, {"old"}))
        self.assertFalse(rotation.has_new_volumes(self.machine, pod, {"new"}))

    def test_a_rotation_waits_until_every_namespace_with_the_former_ca_has_the_new_one(self):
        keyring, api = Keyring(parse_secrets(folder_at("issue"))), mock.Mock()

        def publish(*bundles):
            api.items.return_value = [
                {"metadata": {"namespace": str(index), "name": "kube-root-ca.crt"}, "data": {"ca.crt": bundle.decode()}}
                for index, bundle in enumerate(bundles)
            ]
            rotation.require_published(api, keyring)

        publish(keyring.trusted("ca.crt"), openssl.self_signed("users-own", for_sealing=True)[1])
        with self.assertRaisesRegex(rotation.NotPublished, "1/kube-root-ca.crt lacks the new CA"):
            publish(keyring.trusted("ca.crt"), keyring.files["former.ca.crt"])
