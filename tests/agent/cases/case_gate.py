"""What the machine concludes from what it sees."""

import io
import time
from unittest import mock

from agent.base import records
from agent.base.machine import UPDATING
from agent.clients.containers import stop_pods
from agent.clients.runtime import RuntimeBroken
from agent.clients.web import Unreachable
from agent.health import logs
from agent.update.verdict import print_verdict
from support import MonitorCase, recorded

READY = "ready gate -"
RECORDINGS = [recorded("containerd"), recorded("docker")]


class Daemons(MonitorCase):
    def test_a_healthy_machine_is_ready_and_stays_so(self):
        self.boot()
        self.assertEqual([self.look(10), self.look(15)], [READY, READY])
        self.assertIn("kube-system etcd Running ok", self.lines("pod"))
        self.assertEqual((self.init.calls, self.warnings()), ([], set()))

    def test_a_verdict_is_never_given_for_a_release_that_came_after_the_look(self):
        self.boot()
        judged = self.read("/var/lib/trustygen/current").strip()
        self.runtime.check = lambda timeout: self.write("/var/lib/trustygen/current", "next")
        self.assertEqual((self.look(), self.lines("release")), (READY, [judged]))

    def test_a_deadline_fails_and_recovery_clears(self):
        self.boot()
        for part, code, deadline in (("kubelet", "kubelet-down", 120), ("etcd", "pod-unhealthy", 300)):
            began = self.clock.now
            self.down.add(part)
            self.assertNotRegex(self.look(began, began + deadline - 1), "^failed|^ready")
            self.assertRegex(self.look(began + deadline), "^failed .* " + code)
            self.down.clear()
            self.assertEqual(self.look(began + deadline + 1), READY)

    def test_no_deadline_runs_during_a_download(self):
        self.boot()
        self.down.add("kubelet")
        records.record(self.machine, "kube-download", "running")
        self.assertEqual(self.look(10, 500), "booting kube-download -")

    def test_a_daemon_that_keeps_exiting_fails_at_once_in_its_own_words(self):
        self.boot()
        self.down.add("kubelet")
        self.assertRegex(self.look(10), "^booting")
        self.start("kubelet", 11)
        self.start("kubelet", 12)
        for recording in RECORDINGS:
            self.write("/var/log/kubelet.log", recording["kubelet_bad_flag"])
            self.assertRegex(self.look(12), "^failed kubelet kubelet-crash-loop .*unknown flag: --nosystemd")

    def test_a_daemon_that_answers_just_before_each_exit_is_in_a_crash_loop_too(self):
        self.boot()
        states = []
        for moment in (10, 12, 14):
            self.start("kubelet", moment)
            states.append(self.look(moment + 1).split()[0])
        self.assertEqual(states, ["ready", "ready", "failed"])
        self.assertEqual(self.look(19), READY)

    def test_kubelet_is_not_blamed_for_a_dead_runtime(self):
        self.boot()
        self.stop_runtime()
        self.down.add("kubelet")
        self.assertRegex(self.look(10, 200, 205, 210), "^failed containerd runtime-down")
        self.assertEqual(self.init.calls, ["restart containerd"])

    def test_a_cri_plugin_that_failed_is_named_at_once(self):
        self.boot()
        self.runtime.error = RuntimeBroken("its CRI plugin failed to load: no snapshotter")
        self.assertRegex(self.look(), "^failed containerd runtime-unusable .*no snapshotter")

    def test_a_kubelet_that_listens_on_loopback_alone_is_not_ready(self):
        self.boot("node")
        self.down.add("port")
        self.assertRegex(self.look(10, 30), "^failed kubelet kubelet-unreachable .*10.0.0.10:10250")

    def test_a_failing_task_of_the_users_names_itself(self):
        self.boot("node-jobs")
        records.record(self.machine, "warm", "failed", "job-failed", "warm ended with status 3")
        self.assertEqual(self.look(), "failed warm job-failed warm ended with status 3")

    def test_a_users_service_that_keeps_exiting_is_a_warning(self):
        self.boot("node-jobs")
        self.look(10)
        self.assertEqual(self.lines("job"), ["ship running 0"])
        self.write("/var/log/ship.log", "no such server\n")
        for moment in (11, 12, 13):
            self.start("ship", moment)
        self.assertEqual(self.look(14), READY)
        self.assertEqual(self.lines("job"), ["ship failed 3 it keeps exiting: no such server"])
        self.assertIn("job-failed", self.warnings())


class Pods(MonitorCase):
    def kubelet_says(self, lines):
        time.sleep(0.01)
        stamp = logs._klog_time(time.time())
        self.write("/var/log/kubelet.log", "".join(line[0] + stamp + line[21:] + "\n" for line in lines))

    def test_a_crash_loop_shows_the_exit_code_and_the_log(self):
        self.boot()
        self.down.add("kube-scheduler")
        states = []
        for attempt in range(3):
            self.run_container("kube-scheduler", attempt, 2, "starting\npanic: no\n\tmain.go:1", "u2")
            states.append(self.look(10 + attempt))
        self.assertEqual([state.split()[0] for state in states], ["booting", "booting", "failed"])
        self.assertRegex(states[-1], "pod-crash-loop kube-scheduler exits with status 2: panic: no$")
        self.assertIn("kube-scheduler exited 2 2", self.lines("container"))
        self.assertEqual(self.lines("log"), ["starting", "panic: no"])

    def test_exits_over_a_port_count_only_once_the_earlier_pod_has_ended(self):
        self.boot()
        self.down.add("etcd")
        (earlier,) = self.runtime.containers("kube-system", "etcd-" + self.machine["NODE_NAME"])
        states = []
        for attempt in range(7):
            if attempt == 4:
                earlier.state = "exited"
            self.run_container("etcd", attempt, 1, "listen tcp 10.0.15.251:2380: bind: address already in use", "u2")
            states.append(self.look(10 + attempt).split()[0])
        self.assertEqual(states, ["booting"] * 6 + ["failed"])

    def test_a_run_that_we_stopped_is_no_crash(self):
        self.boot()
        self.down.add("kube-scheduler")
        pods = [pod for pod in self.machine.pods if pod.name == "kube-scheduler"]
        states = []
        for attempt in range(6):
            self.run_container("kube-scheduler", attempt, uid="u2")
            if attempt < 3:
                stop_pods(self.machine, self.runtime, pods, 1)
            run = self.runtime.runs["kube-scheduler"][-1]
            run.state, run.exit_code = "exited", 2  # as a Go program ends on SIGTERM when it is process 1
            states.append(self.look(10 + attempt).split()[0])
        self.assertEqual(states, ["booting"] * 5 + ["failed"])

    def test_a_failure_to_listen_is_the_cause_whatever_kubelet_logs_after_it(self):
        cause = '"Failed to listen and serve" err="open /absent.crt: no such file or directory"'
        later = 'I1230 08:28:55.997070    1120 volume_manager.go:313] "Starting Kubelet Volume Manager"'
        self.assertEqual(logs.cause_of_exit(cause + "\n" + later + "\n"), cause)

    def test_a_pod_is_excused_while_its_dependency_is_down_unless_a_flag_is_wrong(self):
        self.boot()
        self.down |= {"kube-apiserver", "kube-scheduler"}
        for attempt in range(4):
            self.run_container("kube-scheduler", attempt, 1, "no API", "u2")
            self.assertRegex(self.look(10 + attempt), "^booting pod/kube-apiserver")
        for number, recording in enumerate(RECORDINGS):
            for attempt in range(2):
                self.run_container("kube-scheduler", attempt, 1, recording["crash_log"], "v{}".format(number))
                summary = self.look()
            self.assertRegex(summary, "^failed pod/kube-scheduler pod-crash-loop .*unknown flag: --no-such-flag")

    def test_kube_proxy_is_not_blamed_for_an_absent_master(self):
        self.boot("node")
        self.down |= {"kube-proxy", "master"}
        self.assertEqual(self.look(10, *range(400, 450, 5)), READY)
        self.assertEqual(self.runtime.calls, [])
        self.down.remove("master")
        self.assertRegex(self.look(450), "^healing pod/kube-proxy")

    def test_a_users_pod_holds_the_gate_only_when_refused(self):
        self.boot("master-pods")
        for recording in RECORDINGS:
            lines = [line.replace("agent.manifest", "agent.yaml") for line in recording["kubelet_log"]]
            self.assertEqual(self.look(), READY)
            self.kubelet_says(lines)
            self.look()
            self.write("/var/log/kubelet.log", "")  # it scrolls away
            self.assertRegex(self.look(), "^failed pod/agent pod-refused .*Not_A_Name")
            self.assertIn("cpu", self.lines("refusal")[1])
            # What was said of an earlier release does not count.
            self.kubelet_says(lines)
            self.await_later_file_time()
            self.touch_manifest("agent.yaml")
            self.touch_manifest("big.yaml")

    def test_a_users_crashing_pod_is_a_warning(self):
        self.boot("master-pods")
        self.run_container("agent", 0, 1)
        self.assertEqual((self.look(), self.warnings()), (READY, {"pod-unhealthy"}))

    def test_the_earlier_releases_healthy_container_does_not_pass(self):
        self.boot()
        self.look(10)
        self.touch_manifest("etcd.manifest")
        self.assertRegex(self.look(11), "etcd still runs its earlier manifest$")
        self.run_container("etcd", uid="u2")
        self.assertEqual(self.look(12), READY)

    def test_a_manifest_that_changed_in_form_only_passes_in_the_end(self):
        self.boot()
        self.touch_manifest("etcd.manifest")
        self.assertEqual(self.look(10, 71), READY)


class DuringAnUpdate(MonitorCase):
    def restarts(self, kubelet_starts_the_pod):
        self.boot()
        self.write(UPDATING, "")
        self.patch("agent.update.verdict.runtime_of", lambda machine: self.runtime)
        self.patch("agent.update.verdict.init_system", lambda machine: self.init)
        self.patch("agent.update.verdict.Member", mock.Mock(side_effect=Unreachable("refused")))
        self.patch("sys.stdout", io.StringIO())
        self.runtime.runs["kube-proxy"] = []
        self.touch_manifest("kube-proxy.manifest")
        if kubelet_starts_the_pod:
            self.run_container("kube-proxy", uid="u2")
        print_verdict(self.machine)
        return self.init.calls

    def test_a_kubelet_that_never_starts_a_changed_pod_is_restarted_once(self):
        self.assertEqual(self.restarts(False), ["restart kubelet"])

    def test_a_kubelet_that_starts_it_is_left_alone(self):
        self.assertEqual(self.restarts(True), [])
