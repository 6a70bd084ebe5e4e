"""The agent's own metrics."""

import os
import socket
import threading
import time

from agent.base.machine import BACKUP_LINES, PKI
from agent.base.system import read_text
from agent.clients.web import Client
from agent.monitor.metrics import Metrics
from support import BUILT, MonitorCase


class MetricsCase(MonitorCase):
    def setUp(self):
        super().setUp()
        self.boot()
        self.look()
        self.metrics = Metrics(self.machine, self.monitor.notices, self.monitor.certificates)

    def samples(self):
        rows = (line.rsplit(" ", 1) for line in self.metrics.text().splitlines() if line[0] != "#")
        return {name[len("trustygen_") :]: int(value) for name, value in rows}

    def test_restarts_and_repairs_are_counted(self):
        self.assertEqual({value for name, value in self.samples().items() if "_total" in name}, {0})
        self.start("kubelet", 11)
        self.run_container("kube-scheduler", uid="u2")
        self.runtime.runs["kube-scheduler"].pop(0)
        self.monitor.healer.restart("kubelet", "it was frozen", lambda: None)
        for moment in (20, 30):
            os.remove(self.root + "/etc/kubernetes/kubelet.yaml")
            self.look(moment)
        counted = {
            'service_restarts_total{name="kubelet"}': 1,
            'static_pod_restarts_total{name="kube-scheduler"}': 1,
            "monitor_restarts_total": 1,
            "monitor_repairs_total": 2,
        }
        self.assertEqual({name: value for name, value in self.samples().items() if value}, counted)

    def test_a_certificate_of_any_name_gives_its_end(self):
        self.write(PKI + '/a"b.crt', read_text(BUILT + "/apiserver.crt"))
        self.write(PKI + "/damaged.crt", "x")
        ends = {name: value for name, value in self.samples().items() if name.startswith("certificate")}
        self.assertEqual(list(ends), ['certificate_expiry_timestamp_seconds{file="a\\"b.crt"}'])
        self.assertAlmostEqual(sum(ends.values()), time.time() + 90 * 86400, delta=7200)

    def test_a_backup_ages(self):
        self.assertNotIn("backup_age_seconds", self.samples())
        self.clock.time = lambda: 5000
        for newest, exists in (("-", 0), ("an-id", 1)):
            self.write(BACKUP_LINES, "backup {} 4000 3600\nbackup-request a done - b".format(newest))
            found = [self.samples()["backup_" + name] for name in ("age_seconds", "exists", "interval_seconds")]
            self.assertEqual(found, [1000, exists, 3600])

    def test_it_serves_one_path_and_outlives_a_client_that_hangs_up(self):
        server = self.metrics.server("127.0.0.1", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        socket.create_connection(server.server_address).close()
        client = Client("http://{}:{}".format(*server.server_address))
        self.assertEqual(client.request("GET", "/metrics"), (200, self.metrics.text().encode()))
        self.assertEqual(client.request("GET", "/"), (404, b""))
