"""How a restore stops and starts the control plane."""

import os

from agent.backup.restore import Restore
from agent.datastore import etcd, seat
from support import MonitorCase


class Restoring(MonitorCase):
    def setUp(self):
        super().setUp()
        self.boot("master-backup")
        self.patch("agent.backup.restore.run", lambda *arguments, **options: None)
        self.patch("agent.backup.restore.Restore._knows_identity", lambda restore: True)
        self.runtime.stop, self.stopped = self.stop, []
        os.makedirs(self.root + seat.MEMBER)

    def stop(self, container_id, grace_seconds):
        (run,) = (run for runs in self.runtime.runs.values() for run in runs if run.id == container_id)
        run.state, run.exit_code = "exited", 2
        self.stopped.append(run.name)

    def restore(self):
        restore = Restore(self.machine, self.init, self.runtime)
        restore._data = self.root + "/restored"
        os.makedirs(restore._data + "/member")
        restore.swap()
        restore.finish()

    def test_etcd_stops_last(self):
        self.restore()
        self.assertEqual(sorted(self.stopped), sorted(pod.name for pod in self.machine.pods if pod.component))
        self.assertEqual(self.stopped[-1], "etcd")
        self.assertTrue(os.path.exists(self.root + etcd.MANIFEST))

    def test_repeated_restores_are_no_flapping(self):
        for attempt in range(1, 5):
            self.look(20 * attempt)
            self.restore()
            self.start("kubelet", 20 * attempt)
            for pod in (pod for pod in self.machine.pods if pod.component):
                self.run_container(pod.name, attempt)
        self.look(100)
        self.assertNotIn("flapping", self.warnings())
