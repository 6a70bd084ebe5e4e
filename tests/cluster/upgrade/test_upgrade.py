"""`upgrade` against the local cloud, whose machines are simulated. test_obstacles.py has the real API server."""

import contextlib
import re

import pytest
import yaml

from tests.cluster.fleet.cloud import PROJECT, SPEC, codes, outcome
from tests.loopback import free_port
from trustygen.cli.commands import upgrade as command
from trustygen.cluster.deploy.backup_request import Request
from trustygen.cluster.fleet.access import open_api
from trustygen.cluster.upgrade import plan
from trustygen.code_index import codes_of
from trustygen.compiler.checks.waivers import UPGRADE_CODES
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.findings import Finding, Origin

BASE = yaml.safe_load(SPEC) | {"pools": {"web": {"size": 2}}}
TRUSTY = {"os": "trusty", "kubernetes": "1.23", "gce": BASE["gce"] | {"image": "trusty"}}
THREE = {"master": {"count": 3}, "gce": BASE["gce"] | {"zones": [f"us-central1-{letter}" for letter in "bac"]}}
UPGRADE = ("upgrade", "--yes", "--timeout=30")
POLICY = "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingAdmissionPolicy\nmetadata: {name: strict}\n"


class EmptyApi(contextlib.nullcontext):
    def __enter__(self):
        return self

    def text(self, path):
        return ""

    def find(self, path):
        return None

    def items(self, path, **query):
        return []


def minor_of(machine):
    return int(KubeEnv.parse(machine.metadata["kube-env"]).kubernetes_version.split(".")[1])


@pytest.fixture
def start(demo, cloud, monkeypatch):
    """Makes a cluster whose masters answer requests for backups. `cloud.given` has what each machine was given."""
    monkeypatch.setattr(plan, "open_api", lambda *arguments: EmptyApi())
    monkeypatch.setenv("TRUSTYGEN_DEEP", "false")
    cloud.compute.store.images[f"projects/{PROJECT}/global/images/trusty"] = 10
    cloud.given, report, answers = [], cloud.report, {}

    def record(machine, state, *lines):
        cloud.given.append((machine.name, minor_of(machine), machine.metadata["user-data"]))
        report(machine, state, "backup - 1 3600", *lines)

    def answer(machine):
        if not (request := Request.read(machine.metadata)):
            cloud.update(machine)
        elif request.id not in answers:
            answers[request.id] = f"backup-{len(answers) + 1}"
            cloud.events.append(("backup", machine.name))
            text = machine.guest_attributes["trustygen/report"].removesuffix("end")
            line = f"backup-request {request.id} done - {answers[request.id]}\n"
            machine.guest_attributes["trustygen/report"] = re.sub("backup-request .*\n", "", text) + line + "end"

    cloud.report, cloud.compute.instances.on_metadata = record, answer

    def up(**keys):
        edit(demo, **keys)
        assert outcome(demo.json("secrets", "init"))[0] == 0
        assert outcome(demo.json("up", "--yes"))[0] == 0
        cloud.events.clear()
        cloud.given.clear()
        cloud.compute.writes.clear()

    return up


def edit(demo, **keys):
    demo.spec(yaml.safe_dump(BASE | keys))


def route(report):
    return [(int(step["kubernetes"].split(".")[1]), *step["pools"]) for step in report["steps"]]


def obstacles(report):
    return [(step["kubernetes"][1:5], each["code"]) for step in report["steps"] for each in step["obstacles"]]


def masters_got(cloud):
    return {minor: text for name, minor, text in cloud.given if name == "demo-master"}


def test_the_whole_way_from_trusty_stops_at_a_failing_step_and_goes_on(demo, cloud, start):
    start(**TRUSTY)
    demo.write("policy.yaml", POLICY)
    components = {
        "kube-apiserver": {
            "flags": {
                "emulated-version": "1.34",
                "enable-admission-plugins": "AlwaysPullImages,NodeRestriction,ValidatingAdmissionPolicy",
            }
        },
        "kubelet": {"feature_gates": {"ImageVolume": True}, "config": {"maxPods": 64, "imageMaximumGCAge": "24h"}},
        "kube-proxy": {"config": {"mode": "nftables"}},
        "etcd": {"image": "example.com/etcd:v3.6.13"},
    }
    edit(demo, kubernetes="1.34", components=components, addons=["policy.yaml"], prune_addons=True)
    refusal = demo.json("up", "--yes")["findings"][0]
    assert refusal["code"] == "skipped-minor" and "`trustygen upgrade`" in refusal["hint"]

    cloud.fails = lambda machine: minor_of(machine) == 27
    report = demo.json(*UPGRADE)
    assert route(report) == [(minor, "web") if minor in (25, 28, 31, 34) else (minor,) for minor in range(23, 35)]
    assert (report["status"], {"update-rolled-back", "upgrade-stopped"} <= set(codes(report))) == (4, True)
    assert [step["done"] for step in report["steps"]] == [True] * 4 + [False] * 8
    assert "kubernetes v1.26." in cloud.master.guest_attributes["trustygen/report"]
    assert {minor_of(node) for node in cloud.nodes()} == {25}

    cloud.fails = lambda machine: False
    report = demo.json(*UPGRADE)
    assert (report["status"], route(report)[0], len(report["steps"])) == (0, (27,), 8)
    assert (len(cloud.seen("drain")), cloud.seen("boot").count("demo-master")) == (4 * 2, 1)
    of_master = [kind for kind, name in cloud.events if name == "demo-master"]
    assert of_master == ["backup", "boot", *["backup", "update"] * 3, "backup", *["backup", "update"] * 8]

    got = masters_got(cloud)
    assert [minor for minor in got if "example.com/etcd" in got[minor]] == [34]
    assert [minor for minor in got if "--emulated-version" in got[minor]] == [31, 32, 33, 34]
    assert [minor for minor in got if "name: strict" in got[minor]] == [30, 31, 32, 33, 34]
    assert all("AlwaysPullImages" in text and re.search(r"maxPods\W+64", text) for text in got.values())
    assert "NodeRestriction,ValidatingAdmissionPolicy" not in got[25] and "nftables" not in got[28]
    assert [minor for minor in got if re.search(r"prune\W+true", got[minor])] == [30, 31, 32, 33, 34]
    assert demo.json("diff")["changed"] is False
    assert demo.json(*UPGRADE)["steps"] == []


def test_a_dry_run_gives_each_removal_to_its_step_and_nothing_changes(demo, cloud, start):
    start(**TRUSTY)
    demo.write("job.yaml", "apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: nightly}\n")
    kubelet = {"flags": {"network-plugin-mtu": 1400}, "feature_gates": {"DynamicKubeletConfig": False}}
    edit(demo, kubernetes="1.27", components={"kubelet": kubelet}, addons=["job.yaml"])
    for option in ("--dry-run", "--yes"):
        report = demo.json("upgrade", option)
        errors = [
            (step["kubernetes"][1:5], f["code"], f["file"]) for step in report["steps"] for f in step["obstacles"]
        ]
        assert report["status"] == 1 and len(report["steps"]) == 5
        assert {
            ("1.24", "unknown-flag", "cluster.yaml"),
            ("1.25", "removed-api", "job.yaml"),
            ("1.26", "unknown-gate", "cluster.yaml"),
        } <= set(errors)
    assert (cloud.compute.writes, cloud.events) == ([], [])


def test_it_shows_the_steps_and_asks(demo, cloud, start):
    start(**TRUSTY)
    edit(demo, kubernetes="1.24")
    shown = demo.run("upgrade", "--dry-run")
    assert shown.exit_code == 0 and "replaced: upstart and docker -> systemd and containerd" in shown.stdout
    assert re.search(r"Step 2: masters v1.23.\d+ -> v1.24.\d+; nodes follow in web", shown.stdout)
    assert outcome(demo.json("upgrade")) == (1, "not-confirmed")
    edit(demo, kubernetes="1.24", gce=TRUSTY["gce"])
    assert set(codes(demo.json(*UPGRADE))) == {"cannot-upgrade"}
    assert (cloud.compute.writes, cloud.events) == ([], [])


def test_a_master_that_fails_on_the_new_system_gets_its_former_one_back(demo, cloud, start):
    start(**TRUSTY)
    before = dict(cloud.master.metadata)
    edit(demo, kubernetes="1.24")
    cloud.fails = lambda machine: "INIT=systemd" in machine.metadata["user-data"]
    assert demo.json(*UPGRADE)["status"] == 4
    assert cloud.master.metadata["user-data"] == before["user-data"] and cloud.seen("drain") == []
    assert "state ready" in cloud.master.guest_attributes["trustygen/report"]
    assert outcome(demo.json("diff", "--set=os=trusty", "--set=kubernetes=1.23", "--set=gce.image=trusty")) == (0,)
    cloud.fails = lambda machine: False
    report = demo.json(*UPGRADE)
    assert (report["status"], route(report)) == (0, [(23,), (24, "web")])


def test_another_runtime_on_the_same_image_replaces_the_master(demo, cloud, start):
    start(kubernetes="1.23", runtime="docker")
    edit(demo, kubernetes="1.24")
    report = demo.json(*UPGRADE)
    assert (report["status"], route(report), cloud.seen("boot")[0]) == (0, [(23,), (24, "web")], "demo-master")


def test_a_step_that_failed_among_the_nodes_or_the_masters_is_taken_again(demo, cloud, start):
    start(kubernetes="1.29", **THREE)
    edit(demo, kubernetes="1.33", **THREE)
    for broken, minor, again in (("demo-master-2", 30, (30,)), ("demo-pool", 32, (32, "web"))):
        cloud.fails = lambda machine: machine.name.startswith(broken) and minor_of(machine) == minor  # noqa: B023
        assert demo.json(*UPGRADE)["status"] == 4
        assert route(demo.json("upgrade", "--dry-run"))[0] == again
    cloud.fails = lambda machine: False
    (broken,) = (node for node in cloud.nodes() if minor_of(node) == 32)  # no further node was taken
    cloud.boot(broken)
    assert demo.json(*UPGRADE)["status"] == 0
    assert {minor_of(machine) for machine in cloud.machines} == {33}


def test_an_old_etcd_is_mended_before_3_6(demo, cloud, start):
    start(components={"etcd": {"image": "registry.k8s.io/etcd:3.5.21-0"}}, waive=["known-bad-version"])
    edit(demo, kubernetes="1.34")
    report = demo.json(*UPGRADE)
    assert (report["status"], route(report)) == (0, [(33,), (34, "web")])
    assert [step["etcd"] for step in report["steps"]] == ["3.5.32", "3.6.13"]


def test_pools_follow_each_at_its_own_pace(demo, cloud, start):
    start(kubernetes="1.31", pools={"web": {"size": 1}, "old": {"size": 1, "kubernetes": "1.29"}, "gone": {"size": 1}})
    edit(
        demo,
        kubernetes="1.34",
        pools={"web": {"size": 1}, "old": {"size": 1, "kubernetes": "1.33"}, "new": {"size": 1}},
    )
    report = demo.json(*UPGRADE)
    assert (report["status"], route(report)) == (0, [(32, "gone", "new", "old"), (33,), (34, "new", "old", "web")])
    assert {node.name.split("-")[2]: minor_of(node) for node in cloud.machines if "pool" in node.name} == {
        "web": 34,
        "old": 33,
        "new": 34,
    }


def test_a_step_that_its_trial_refuses_is_not_taken_and_a_refused_addon_waits(demo, cloud, start, monkeypatch):
    start(kubernetes="1.31")
    demo.write("map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: later}\n")
    edit(demo, kubernetes="1.33", addons=["map.yaml"])
    tried = []

    def trial(run, secrets, build, backup):
        tried.append((build.cluster.kubernetes.minor, backup))
        return [Finding("error", "object-refused", "no", Origin("map.yaml", 2))] if build.cluster.addons else []

    monkeypatch.setattr(command, "_try", trial)
    report = demo.json(*UPGRADE)
    assert outcome(report) == (1, "object-refused", "upgrade-stopped")
    assert tried == [(32, "backup-1"), (32, "backup-1"), (33, "backup-2")]
    assert (report["steps"][0]["tried"], report["steps"][0]["postponed"]) == (True, ["the add-on map.yaml"])
    assert minor_of(cloud.master) == 32


def test_what_cannot_be_upgraded_is_refused_before_any_change(demo, cloud, start):
    assert outcome(demo.json(*UPGRADE)) == (1, "cannot-upgrade")
    start(kubernetes="1.32")
    for keys, code in (
        ({"kubernetes": "1.31"}, "downgrade"),
        (THREE, "cannot-upgrade"),
        ({"kubernetes": "1.34", "components": {"etcd": {"image": "etcd:v3.7.0"}}}, "etcd-upgrade"),
        ({"kubernetes": "1.34", "gce": BASE["gce"] | {"egress": "none"}}, "step-needs-download"),
    ):
        edit(demo, **keys)
        demo.json("secrets", "init")
        report = demo.json(*UPGRADE)
        assert report["status"] == 1 and code in codes(report)
    assert (cloud.compute.writes, cloud.events) == ([], [])


def test_an_api_that_does_not_answer_stops_it_but_the_steps_are_shown(demo, cloud, start, monkeypatch):
    start(kubernetes="1.33")
    monkeypatch.setattr(plan, "open_api", open_api)
    edit(demo, kubernetes="1.34")
    report = demo.json(*UPGRADE, f"--server=https://127.0.0.1:{free_port()}")
    assert (outcome(report), route(report), cloud.events) == ((3, "api-unreachable"), [(34, "web")], [])


def test_its_findings_can_be_waived(demo, cloud, start):
    start(master={"backup": False})
    edit(demo, kubernetes="1.34", master={"backup": False})
    assert obstacles(demo.json("upgrade", "--dry-run")) == [("1.34", "no-backup-before-step")]
    assert outcome(demo.json(*UPGRADE, "--strict", "--set=waive=[no-backup-before-step]")) == (0,)
    assert set(UPGRADE_CODES) <= set(codes_of("trustygen.cluster.upgrade", "trustygen.cluster.fleet"))


def test_yes_alone_ends_no_pod_for_good(demo, cloud, start, monkeypatch):
    start(kubernetes="1.32")
    pod = {"metadata": {"namespace": "default", "name": "shell"}, "spec": {"nodeName": cloud.nodes()[0].name}}
    monkeypatch.setattr(EmptyApi, "items", lambda self, path, **query: [pod] * path.endswith("/pods"))
    edit(demo, kubernetes="1.34")
    assert (set(outcome(demo.json(*UPGRADE))), cloud.events) == ({1, "bare-pod", "loss-not-allowed"}, [])
    assert outcome(demo.json(*UPGRADE, "--allow-loss")) == (0, "bare-pod")


def with_flags(flags):
    files = [{"path": "/etc/kubernetes/own.yaml", "content": "{}"}]
    return {"components": {"kube-apiserver": {"flags": flags}}, "files": files}


OIDC = with_flags({"oidc-issuer-url": "https://login.example.com", "oidc-client-id": "kubernetes"})
SIGN_IN = with_flags({"authentication-config": "/etc/kubernetes/own.yaml"})
WEBHOOK = with_flags(
    {"authorization-mode": "Node,RBAC,Webhook", "authorization-webhook-config-file": "/etc/kubernetes/own.yaml"}
)
AUTHORIZATION = with_flags({"authorization-config": "/etc/kubernetes/own.yaml", "authorization-mode": None})


@pytest.mark.parametrize(
    ("before", "after", "dropped"),
    [
        (OIDC, SIGN_IN, "--oidc-issuer-url"),
        (WEBHOOK, AUTHORIZATION, "--authorization-mode=Webhook"),
        ({"addons": ["webhook.yaml"]}, {"addons": ["policy.yaml"]}, "ValidatingWebhookConfiguration strict"),
        (OIDC, AUTHORIZATION, None),
    ],
)
def test_no_step_lacks_both_a_protection_and_its_successor(demo, cloud, start, before, after, dropped):
    demo.write("policy.yaml", POLICY)
    demo.write("webhook.yaml", POLICY.replace("AdmissionPolicy", "WebhookConfiguration"))
    start(kubernetes="1.27", **before)
    edit(demo, kubernetes="1.30", **after)
    report = demo.json("upgrade", "--dry-run")
    errors = {(each["code"], dropped in each["message"]) for each in report["findings"] if each["severity"] == "error"}
    assert ("setting-postponed" in codes(report), errors) == (True, {("protection-gap", True)} if dropped else set())


def test_an_addon_that_a_trial_postpones_keeps_its_webhook(demo, cloud, start, monkeypatch):
    demo.write("webhook.yaml", POLICY.replace("AdmissionPolicy", "WebhookConfiguration"))
    start(kubernetes="1.31", addons=["webhook.yaml"])
    edit(demo, kubernetes="1.33", addons=["webhook.yaml"])
    refusal = Finding("error", "object-refused", "no", Origin("webhook.yaml", 2))
    monkeypatch.setattr(command, "_try", lambda run, secrets, build, backup: [refusal] * len(build.cluster.addons))
    assert (set(outcome(demo.json(*UPGRADE))), minor_of(cloud.master)) == ({1, "protection-gap", "upgrade-stopped"}, 31)
