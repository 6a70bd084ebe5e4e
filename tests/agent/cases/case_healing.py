"""What the monitor restarts, puts back and warns of."""

import os
import shutil
import signal
import subprocess
import time

from agent.base import processes, records
from agent.base.keyring import format_secrets
from agent.base.machine import PKI, RUN
from agent.base.system import lock, read_bytes
from agent.boot import pki, secrets
from support import BUILT, MonitorCase


class Restarts(MonitorCase):
    def test_only_consecutive_failures_count(self):
        self.boot()
        for moment in (10, 30):
            self.down.clear()
            self.look(moment)
            self.down.add("kubelet")
            self.look(moment + 5, moment + 10)
        self.assertEqual(self.init.calls, [])
        self.look(45)
        self.assertEqual((self.init.calls, self.warnings()), (["restart kubelet"], {"restarted"}))

    def restart_times(self, moments):
        times = []
        for moment in moments:
            self.look(moment)
            times += [moment] * (len(self.init.calls) - len(times))
        return times

    def test_a_slow_start_is_left_alone_until_the_allowance_ends(self):
        self.boot()
        self.stop_runtime()
        self.assertEqual(self.restart_times(range(10, 145, 5)), [140])

    def test_a_service_that_init_gave_up_on_is_revived_without_allowance(self):
        self.boot()
        self.init.pid = None
        self.down.add("kubelet")
        self.look(10, 15, 20)
        self.assertEqual(self.init.calls, ["restart kubelet"])

    def test_restarts_back_off(self):
        self.boot(MONITOR_FAILURES=1, MONITOR_MAX_BACKOFF=30)
        self.look(5)
        self.down.add("kubelet")
        self.assertEqual(self.restart_times(range(10, 105, 5)), [10, 20, 40, 70, 100])

    def test_a_pod_gets_twice_the_failures_and_is_stopped_by_its_containers_id(self):
        self.boot()
        self.look(10)
        self.down.add("kube-scheduler")
        self.look(15, 20, 25, 30, 35)
        self.assertEqual(self.runtime.calls, [])
        self.look(40)
        self.assertEqual(self.runtime.calls, ["stop kube-scheduler-u1-0"])

    def test_a_pause_holds_restarts_and_repairs(self):
        self.boot()
        self.look(10)
        self.write(RUN + "/paused", "100\n")
        self.down.add("kubelet")
        self.write("/etc/kubernetes/kubelet.yaml", "by hand")
        self.assertEqual(self.restart_times(range(15, 100, 5)), [])
        self.assertEqual((self.warnings(), self.read("/etc/kubernetes/kubelet.yaml")), ({"monitor-paused"}, "by hand"))
        self.assertEqual(self.restart_times([100]), [100])

    def child(self, script):
        process = subprocess.Popen(["sh", "-c", script])
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        return process

    def test_a_stopped_daemon_is_killed_without_waiting_for_probes(self):
        self.boot()
        daemon = self.child("kill -STOP $$")
        os.waitpid(daemon.pid, os.WUNTRACED)
        self.init.pid = daemon.pid
        for self.clock.now in (10, 11):
            self.monitor.healer.kill_stopped_daemons()
        self.assertIsNone(daemon.poll())
        self.clock.now = 12
        self.monitor.healer.kill_stopped_daemons()
        self.assertEqual(daemon.wait(30), -signal.SIGKILL)

    def test_a_busy_process_is_told_from_a_frozen_one(self):
        busy, frozen = self.child("while :; do :; done"), self.child("kill -STOP $$")
        os.waitpid(frozen.pid, os.WUNTRACED)
        time.sleep(0.1)
        found = [processes.activity(process.pid, lambda: time.sleep(0.05)) for process in (busy, frozen)]
        self.assertEqual(found, [processes.BUSY, processes.FROZEN])

    def test_a_broken_image_is_loaded_again_once(self):
        self.boot("node")
        self.patch("agent.monitor.broken_images.run", lambda command, capture: self.init.calls.append(command[-1]))
        for attempt in range(3):
            self.run_container("kube-proxy", attempt, 1, "exec /usr/local/bin/kube-proxy: exec format error", "u2")
            self.look(100 * attempt + 10)
        self.assertEqual(self.runtime.calls, ["remove kube-proxy-image"])
        self.assertEqual(self.init.calls, ["stop kubelet", "kube-images", "restart kubelet"])


class Repairs(MonitorCase):
    def test_a_deleted_or_damaged_file_is_put_back_and_named(self):
        self.boot("node-secret")
        self.store_secrets({"ca.crt": "the CA", "user.login": "hunter2"})
        self.write(pki.INSTALLED, format_secrets({"ca.crt": b"the CA"}))
        self.look()
        paths = ["/etc/kubernetes/manifests/kube-proxy.manifest", "/etc/kubernetes/kubelet.yaml", PKI + "/ca.crt"]
        paths += ["/etc/login", "/etc/trustygen/jobs.json", self.machine["CNI_CONFIG"]]
        good = {path: self.read(path) for path in paths + ["/etc/systemd/system/kubelet.service"]}
        for damage in (lambda path: os.unlink(self.root + path), lambda path: self.write(path, "damaged")):
            for path in good:
                damage(path)
            self.look()
            self.assertEqual({path: self.read(path) for path in good}, good)
        self.assertEqual(len([line for line in self.lines("warning") if line.startswith("repaired")]), len(good))
        self.assertEqual(self.init.calls, ["reload", "reload"])
        self.assertEqual((good["/etc/login"], os.stat(self.root + "/etc/login").st_mode & 0o777), ("hunter2", 0o600))

    def test_a_certificate_that_is_being_replaced_is_not_called_damaged(self):
        self.boot("node")
        with lock(self.root + secrets.LOCK):
            self.write(pki.INSTALLED, format_secrets({"ca.crt": b"the CA"}))
            self.look()
            self.assertNotIn("repaired", self.warnings())
        self.look()
        self.assertEqual(self.read(PKI + "/ca.crt"), "the CA")

    def test_a_manifest_that_its_task_is_about_to_install_is_not_missed(self):
        self.boot()
        os.unlink(self.root + "/etc/kubernetes/manifests/kube-proxy.manifest")
        records.record(self.machine, "kube-proxy", "running")
        self.look()
        self.assertNotIn("repaired", self.warnings())

    def test_a_file_that_nothing_of_ours_reads_is_left_to_its_other_writers(self):
        self.boot("node-changed")
        self.write("/etc/hosts", "rewritten by the guest agent")
        self.look()
        self.assertEqual(self.read("/etc/hosts"), "rewritten by the guest agent")


class Warnings(MonitorCase):
    def test_swap_a_full_disk_and_flapping(self):
        self.boot(MONITOR_DISK_WARNING_PERCENT=0)
        self.write("/proc/swaps", "Filename Type Size\n/swapfile file 1024\n")
        for moment in (700, 710, 720):
            self.start("kubelet", moment)
        self.look(730)
        self.assertEqual(self.warnings(), {"swap-on", "disk-filling", "flapping"})
        self.look(1305)
        self.assertNotIn("flapping", self.warnings())

    def test_a_planned_restart_is_no_flapping(self):
        self.boot()
        records.plan_restart(self.machine, "kubelet")
        seen = []
        for moment in (100, 110, 120, 130):
            self.start("kubelet", moment)
            self.look(moment + 9)
            seen.append("flapping" in self.warnings())
        self.assertEqual(seen, [False, False, False, True])

    def test_an_expiring_certificate(self):
        self.boot(CERTIFICATE_LIFETIME=365 * 86400)
        os.makedirs(self.root + PKI)
        for name in ("soon.crt", "apiserver.crt"):
            shutil.copy(os.path.join(BUILT, name), self.root + PKI)
        self.look()
        (warning,) = self.lines("warning")
        self.assertRegex(warning, "^certificate-expiring soon.crt is valid until ")

    def test_an_expired_certificate_fails_the_machine_until_it_is_replaced(self):
        self.boot("node")
        self.write(PKI + "/soon.crt", read_bytes(os.path.join(BUILT, "soon.crt")))
        self.assertRegex(self.look(6 * 86400), "^failed certificates certificate-expired expired on .*: soon.crt$")
        self.write(PKI + "/soon.crt", read_bytes(os.path.join(BUILT, "apiserver.crt")))
        self.assertEqual(self.look(), "ready gate -")
