"""Updates and rollback, with the real scripts for releases and jobs. The steps that need root only note their turn."""

import os

from agent.base import records
from agent.base.machine import RUN, STATE
from agent.base.system import Failure, read_text
from agent.clients.runtime import Container
from agent.update.switch import Update
from support import BUILT, Containers, MachineCase

NOTE = 'echo "$(basename "$0" .sh)" "$@" >>"$TRUSTYGEN_ROOT/calls"'
SCRIPTS = {"/opt/trustygen/{}.sh".format(name): NOTE for name in ("preload", "restart-pod")}
SCRIPTS["/opt/trustygen/lib.sh"] = read_text(os.path.join(BUILT, "node/files/opt/trustygen/lib.sh"))
SCRIPTS["/opt/trustygen/lib.sh"] += 'exec_agent() { echo "$@" >>"$TRUSTYGEN_ROOT/calls"; }'
SCRIPTS["/opt/trustygen/gate.sh"] = """echo gate >>"$TRUSTYGEN_ROOT/calls"
[ ! -e "$TRUSTYGEN_ROOT/etc/broken" ] || { echo kubelet-down broken; exit 1; }"""
INSTALL = ["kube-prepare", "kube-download", "kube-images"]


class Updates(MachineCase):
    def scripts(self, **more):
        scripts = dict(SCRIPTS, **{"/opt/trustygen/{}.sh".format(name): text for name, text in more.items()})
        return {path: text.encode() for path, text in scripts.items()}

    def begin(self, name):
        self.patch("os.environ", dict(os.environ, TRUSTYGEN_ROOT=self.root, STEP="kube-update"))
        os.putenv("TRUSTYGEN_ROOT", self.root)
        self.write("/var/log/keep", "")
        self.write("/etc/hosts", "the image's")
        self.first = self.install(name, self.scripts())

    def update(self, name, **scripts):
        """The steps that ran."""
        self.write("/calls", "")
        del self.init.calls[:]
        self.wanted = self.keep(name, self.scripts(**scripts))[0]
        self.machine.refresh()
        Update(self.machine, self.init, self.wanted, self.wanted).run()
        return [line.split()[0] for line in self.read("/calls").splitlines()]

    def refusal(self, name, code, **scripts):
        with self.assertRaises(Failure) as caught:
            self.update(name, **scripts)
        self.assertEqual((caught.exception.code, self.read(STATE + "/current").strip()), (code, self.first))
        self.assertFalse(self.machine.is_updating)
        return caught.exception.message

    def test_only_what_changed_is_restarted_and_a_replaced_file_comes_back(self):
        self.begin("node")
        self.assertEqual(self.update("node-changed"), ["preload"] + INSTALL + ["kube-proxy", "gate"])
        self.assertEqual((self.init.calls, self.read("/etc/hosts")), (["restart kubelet"], "ours"))
        self.assertEqual(self.read(STATE + "/current").strip(), self.wanted)
        self.assertFalse(os.path.exists(self.root + STATE + "/trial"))
        self.update("node")
        self.assertEqual(self.read("/etc/hosts"), "the image's")

    def test_a_release_that_fails_its_gate_is_rolled_back_and_not_booted(self):
        self.begin("node")
        message = self.refusal("node-broken", "update-rolled-back")
        self.assertEqual(message, "{} was rolled back to {}: kubelet-down broken".format(self.wanted, self.first))
        self.assertFalse(os.path.exists(self.root + "/etc/broken"))
        self.assertEqual(self.init.calls, ["restart kubelet"] * 2)
        self.assertEqual(self.read(STATE + "/trial").split(), [self.wanted, self.first])
        self.assertEqual(self.read(RUN + "/rejected").strip(), self.wanted)

    def test_a_file_that_cannot_be_written_is_rolled_back(self):
        self.begin("node")
        self.write("/etc/broken/inside", "")
        self.assertIn("file-unwritable cannot write /etc/broken", self.refusal("node-broken", "update-rolled-back"))

    def test_a_failed_download_changes_nothing_and_may_be_tried_again(self):
        self.begin("node")
        preload = '. "$SCRIPTS/lib.sh"; fail download-failed 503'
        self.assertRegex(self.refusal("node-changed", "update-refused", preload=preload), "download-failed 503$")
        self.assertEqual((self.init.calls, self.read(RUN + "/rejected")), ([], ""))

    def test_another_runtime_waits_for_a_reboot(self):
        self.begin("node")
        self.assertIn("changes RUNTIME", self.refusal("node-docker", "update-refused"))
        self.assertEqual(self.read(STATE + "/trial"), "")

    def test_a_new_etcd_starts_together_with_the_api_server_under_a_new_kubelet(self):
        self.begin("master")
        runtime = Containers()
        runtime.calls = self.init.calls
        runtime.runs = {pod.name: [Container(pod.name, "u", pod.name, 0, "running", 0)] for pod in self.machine.pods}
        self.patch("agent.update.switch.runtime_of", lambda machine: runtime)
        self.update("master-digest")
        *stops, one, other, last = (call for call in self.init.calls if not call.endswith(("containerd", "monitor")))
        self.assertEqual((set(stops), last), ({"stop kubelet"}, "restart kubelet"))
        self.assertEqual({one, other}, {"stop etcd", "stop kube-apiserver"})

    def test_a_master_is_never_downgraded(self):
        self.begin("master")
        self.write("/mnt/master-pd/kubernetes-version", "v1.34.3")
        self.assertIn("never down", self.refusal("master-1.33", "update-refused"))

    def test_an_update_that_was_killed_still_knows_the_last_good_release(self):
        self.begin("node")
        broken = self.install("node-broken", self.scripts())
        self.write(STATE + "/trial", "{} {}\n".format(broken, self.first))
        self.refusal("node-broken", "update-rolled-back")

    def test_users_jobs_are_run_in_their_turn_and_removed(self):
        self.begin("node")
        calls = self.update("node-jobs")
        self.assertLess(calls.index("kube-prepare"), calls.index("warm"))
        self.assertLess(calls.index("warm"), calls.index("gate"))
        self.assertIn("restart ship", self.init.calls)
        self.update("node")
        self.assertEqual(self.init.calls[:2], ["stop ship", "stop warm"])
        self.assertEqual(records.Record(self.machine, "warm").state, "")

    def test_encryption_is_never_turned_off(self):
        self.begin("master-encrypted")
        self.assertIn("turns encrypt_secrets off", self.refusal("master", "update-refused"))
