"""What guards the master's data."""

import os
import shutil
from unittest import mock

from agent.base.machine import MASTER_DISK, STATE
from agent.base.system import Failure
from agent.datastore import encryption, etcd
from support import MachineCase, MonitorCase

DATABASE = MASTER_DISK + "/etcd/member/snap/db"


def api_of(cluster_id):
    return mock.Mock(send=lambda method, path: {"metadata": {"uid": cluster_id}})


class Versions(MachineCase):
    def setUp(self):
        super().setUp()
        self.patch("agent.datastore.etcd._is_listening", lambda: False)

    def image_after_rollback(self, release, data_minor):
        self.install("master")
        etcd.prepare(self.machine)
        self.write(MASTER_DISK + "/etcd-minor", data_minor)
        etcd.note_version(self.machine, "v1.33.0")
        self.install(release)
        etcd.prepare(self.machine)
        return self.read(etcd.MANIFEST)

    def test_a_rollback_keeps_the_newer_etcd_if_it_has_marked_the_data(self):
        self.assertIn("etcd:v3.6.", self.image_after_rollback("master-1.33", "6"))

    def test_and_not_otherwise(self):
        self.assertIn("etcd:v3.5.", self.image_after_rollback("master-1.33", "5"))

    def test_a_digest_does_not_hide_the_version(self):
        self.assertIn("etcd:v3.6.", self.image_after_rollback("master-digest", "6"))

    def test_an_image_with_no_tag_is_replaced_once_it_has_refused_the_data(self):
        self.assertIn("etcd@sha256:", self.image_after_rollback("master-untagged", "6"))
        self.write(MASTER_DISK + "/etcd-refused", "registry.k8s.io/etcd@sha256:" + "a" * 64)
        etcd.prepare(self.machine)
        self.assertIn("etcd:v3.6.", self.read(etcd.MANIFEST))

    def test_versions_go_up_one_minor_at_a_time(self):
        self.install("master")
        etcd.note_version(self.machine, "v1.33.4")
        refused = [bool(etcd.version_skew(self.machine, "v1.{}.0".format(minor))) for minor in (32, 33, 34, 35)]
        self.assertEqual(refused, [True, False, False, True])

    def test_tries_at_an_upgrade_never_evict_the_first_snapshot(self):
        self.install("master")
        for attempt in range(6):
            self.write(DATABASE, str(attempt))
            etcd.note_version(self.machine, "v1.33.4")
            etcd.snapshot_before(self.machine, "v1.34.1")
        folder = MASTER_DISK + "/snapshots/"
        snapshots = {name: self.read(folder + name) for name in os.listdir(self.root + folder)}
        self.assertEqual(snapshots, {"v1.33.4.db": "0", "v1.33.4-again.db": "5"})

    def test_a_master_with_encrypted_secrets_does_not_boot_without_the_key(self):
        self.install("master")
        encryption.prepare(self.machine)
        self.write(MASTER_DISK + "/secrets-encrypted", "digest")
        with self.assertRaisesRegex(Failure, "set encrypt_secrets again"):
            encryption.prepare(self.machine)


class LostData(MonitorCase):
    def setUp(self):
        super().setUp()
        self.boot()
        self.write(DATABASE, "data")
        etcd.check_identity(self.machine, api_of("first"))

    def test_a_running_master_whose_data_vanishes_is_not_ready(self):
        self.assertRegex(self.look(), "^ready")
        os.unlink(self.root + DATABASE)
        self.assertRegex(self.look(), "^failed pod/etcd etcd-data-lost")

    def test_a_blank_disk_founds_no_second_cluster_until_the_operator_says_so(self):
        shutil.rmtree(self.root + MASTER_DISK)
        with self.assertRaisesRegex(Failure, "database is gone"):
            etcd.prepare(self.machine)
        os.unlink(self.root + STATE + "/cluster-id")
        etcd.prepare(self.machine)

    def test_another_clusters_data_is_noticed(self):
        self.patch("agent.clients.kube.Api.as_admin", lambda machine: api_of("second"))
        self.assertRegex(self.look(), "^failed pod/etcd etcd-data-lost etcd holds another cluster")
