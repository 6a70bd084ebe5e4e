"""The master applies add-ons and keeps them true, against real API servers."""

import base64
import json

import pytest

from tests.compiler.plan.test_coredns import MINORS
from tests.loopback import until
from trustygen.agent.base.machine import PAUSED
from trustygen.agent.base.releases import secrets_path
from trustygen.agent.clients.kube import ApiError
from trustygen.agent.monitor.report import Report
from trustygen.compiler.plan.apis import cluster_wide_kinds, served_kinds
from trustygen.compiler.targets import Version

MAPS, JOBS = "/api/v1/namespaces/default/configmaps", "/apis/batch/v1/namespaces/default/jobs"
WEB = "/apis/apps/v1/namespaces/default/deployments/web"
INVENTORY = "/api/v1/namespaces/kube-system/configmaps/trustygen-addons"
GUARDS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
# For logic of our own, which is the same with every API server. CI runs the other tests on each minor.
ONE_MINOR_IN_CI = pytest.mark.parametrize(
    "api", [pytest.param(minor, marks=() if minor == 23 else pytest.mark.lengthy) for minor in MINORS], indirect=True
)


def thing(version, kind, name, annotations=None, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "annotations": annotations or {}}, **fields}


def config_map(name, annotations=None, **data):
    return thing("v1", "ConfigMap", name, annotations, data=data)


def deployment(image="web:1"):
    container = {"name": "web", "image": image, "ports": [{"containerPort": 80}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    return thing("apps/v1", "Deployment", "web", spec=spec)


def job(name, image="job:1", annotations=None, **spec):
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]}}
    return thing("batch/v1", "Job", name, annotations, spec={"template": template, **spec})


def hook(events, weight=0, policy=None):
    own = {"helm.sh/hook-delete-policy": policy} if policy else {}
    return {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight), **own}


def guard(resources):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}
    webhook = {"name": "all.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule]}
    webhook["clientConfig"] = {"service": {"name": "absent", "namespace": "default"}}
    return thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "guard", webhooks=[webhook])


def names(master, path):
    return [item["metadata"]["name"] for item in master.api.items(path)]


def end(master, name, outcome="Complete"):
    """Do what the Job controller would."""
    first = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}[outcome]
    conditions = [{"type": kind, "status": "True", "reason": "Done"} for kind in (first, outcome)]
    times = ("startTime", "completionTime") if outcome == "Complete" else ("startTime",)
    status = {"conditions": conditions, **dict.fromkeys(times, "2020-01-01T00:00:00Z")}
    master.api.send("PATCH", f"{JOBS}/{name}/status", {"status": status})


def only(states, *keys):
    (row,) = states
    return row[keys[0]] if len(keys) == 1 else tuple(row[key] for key in keys)


def test_the_table_of_kinds_is_what_the_server_serves(master):
    versions = [
        each["groupVersion"] for group in master.api.send("GET", "/apis")["groups"] for each in group["versions"]
    ]
    served = {
        (version, each["kind"]): each["namespaced"]
        for version in ("v1", *versions)
        for each in master.api.send("GET", f"/apis/{version}" if "/" in version else "/api/v1")["resources"]
        if "/" not in each["name"] and "example.com" not in version
    }
    assert served_kinds(Version(master.minor, 0)) == served.keys()
    assert cluster_wide_kinds() & served.keys() == {key for key, has_namespace in served.items() if not has_namespace}


@ONE_MINOR_IN_CI
def test_a_namespace_is_made_and_a_definition_comes_before_its_objects(master):
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "example.com", "scope": "Cluster", "names": {"kind": "Wide", "plural": "wides"}}
    definition = thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", "wides.example.com")
    text = "é \U0001f600 \u2028 \x85"
    objects = [thing("example.com/v1", "Wide", "wide"), config_map("a", text=text)]
    master.project.write(
        "a.json",
        json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}).replace(r"\ud83d\ude00", "\U0001f600"),
    )
    master.install({"file": "a.json", "namespace": "sync"}, [definition | {"spec": spec | {"versions": [version]}}])
    until(lambda: {row["state"] for row in master.keep()} == {"applied"})
    assert master.api.send("GET", "/api/v1/namespaces/sync/configmaps/a")["data"] == {"text": text}
    assert names(master, "/apis/example.com/v1/wides") == ["wide"]
    master.install()
    assert names(master, "/api/v1/namespaces/sync/configmaps") == names(master, "/apis/example.com/v1/wides") == []


def test_what_is_deleted_or_changed_is_put_back_unless_paused(master):
    master.install([deployment(), config_map("a", key="ours")])
    written = master.api.send("GET", INVENTORY)["metadata"]["resourceVersion"]
    assert only(master.keep(), "state", "restored", "pods") == ("applied", [], [0, 2, "Deployment web: it has no pod"])
    assert master.api.send("GET", INVENTORY)["metadata"]["resourceVersion"] == written

    for change in ("delete configmap a", "set image deployment/web web=other", "scale deployment/web --replicas=5"):
        master.kubectl(change)
    master.write(PAUSED, b"100")
    master.keep()
    assert "a" not in names(master, MAPS)
    master.clock.now = 100
    master.keep()
    spec = master.api.send("GET", WEB)["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (2, "web:1")
    lines = Report(master.machine, "ready").body()
    assert "warning addon-restored the master put back ConfigMap a, which was deleted (0.yaml)" in lines
    assert "warning addon-restored the master put back Deployment web, which was changed (0.yaml)" in lines
    assert "addon-pods 0.yaml 0 2 Deployment web: it has no pod" in lines


def test_an_autoscaled_size_and_a_controllers_field_are_left_alone(master):
    target = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 9}
    others = [thing("autoscaling/v1", "HorizontalPodAutoscaler", "web", spec=target), config_map("a", ca="", b="ours")]
    master.install([deployment(), *others])
    master.api.send("PATCH", f"{WEB}/scale?fieldManager=kube-controller-manager", {"spec": {"replicas": 7}})
    master.api.send("PATCH", f"{MAPS}/a?fieldManager=cainjector", {"data": {"ca": "injected"}})
    master.api.send("PATCH", f"{MAPS}/a?fieldManager=kubectl-edit", {"data": {"b": "theirs"}})
    assert "ConfigMap a's data.ca to cainjector" in only(master.keep(), "message")
    master.reboot()
    master.install([deployment("web:2"), *others])
    assert master.api.send("GET", f"{MAPS}/a")["data"] == {"ca": "injected", "b": "ours"}
    spec = master.api.send("GET", WEB)["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (7, "web:2")


@ONE_MINOR_IN_CI
def test_an_object_in_two_add_ons_is_the_laters(master):
    master.install([config_map("a", key="first")], [config_map("a", key="last")])
    before = master.api.send("GET", f"{MAPS}/a")
    master.keep()
    assert (master.api.send("GET", f"{MAPS}/a"), before["data"]) == (before, {"key": "last"})


@ONE_MINOR_IN_CI
def test_a_changed_job_is_made_anew_and_an_expired_one_stays_gone(master):
    def uid():
        return master.api.send("GET", f"{JOBS}/a")["metadata"]["uid"]

    brief = job("brief", ttlSecondsAfterFinished=0)
    master.install([job("a"), brief])
    first = uid()
    master.api.send("DELETE", f"{JOBS}/brief", {"propagationPolicy": "Background"})
    master.reboot()
    assert (uid(), names(master, JOBS)) == (first, ["a"])
    assert (only(master.install([job("a", ""), brief]), "state"), uid()) == ("failed", first)
    assert only(master.install([job("a", "job:2"), brief]), "state") == "applied"
    assert uid() != first


@ONE_MINOR_IN_CI
def test_a_refused_object_fails_its_add_on_alone_and_holds_back_pruning(master):
    master.install([config_map("old")])
    service = thing("v1", "Service", "bad", spec={"type": "Odd", "ports": [{"port": 80}]})
    waiting = thing("example.com/v1", "Absent", "a")
    states = master.install([service, config_map("beside")], [config_map("typo") | {"date": {}}], [waiting])
    assert [row["state"] for row in states] == ["failed", "failed", "pending"]
    assert states[0]["message"].startswith("Service bad: ") and "Odd" in states[0]["message"]
    assert {"old", "beside"} <= set(names(master, MAPS))
    master.clock.now += 300
    assert master.keep()[2]["state"] == "failed"


@ONE_MINOR_IN_CI
def test_hooks_run_once_in_their_order_for_an_install_and_for_an_upgrade(master):
    hooks = [
        job("a-second", annotations=hook("pre-install", 10, "hook-succeeded")),
        job("b-first", annotations=hook("pre-install,pre-upgrade", -5), ttlSecondsAfterFinished=0),
        job("c-after", annotations=hook("post-install,post-upgrade")),
        {"apiVersion": "v1", "kind": "List", "items": [job("never", annotations=hook("pre-delete"))]},
    ]

    def seen(states):
        return only(states, "state"), names(master, JOBS), (master.api.attempt("GET", f"{MAPS}/main") or {}).get("data")

    assert seen(master.install([*hooks, config_map("main", v="1")], leads=False)) == ("pending", [], None)
    assert seen(master.keep()) == ("pending", ["b-first"], None)
    assert "ttlSecondsAfterFinished" not in master.api.send("GET", f"{JOBS}/b-first")["spec"]
    end(master, "b-first")
    assert seen(master.keep()) == ("pending", ["a-second", "b-first"], None)
    end(master, "a-second")
    assert seen(master.keep()) == ("pending", ["c-after"], {"v": "1"})
    end(master, "c-after")
    master.reboot()
    assert seen(master.keep()) == ("applied", ["c-after"], {"v": "1"})

    assert seen(master.install([*hooks, config_map("main", v="2")])) == ("pending", ["b-first", "c-after"], {"v": "1"})
    end(master, "b-first", "Failed")
    assert seen(master.keep()) == ("failed", ["b-first", "c-after"], {"v": "1"})
    assert only(master.states, "message").startswith("the pre-upgrade hook Job b-first: it has failed")
    master.kubectl("delete job b-first")
    master.keep()
    end(master, "b-first")
    assert seen(master.keep()) == ("pending", ["c-after"], {"v": "2"})
    end(master, "c-after")
    assert only(master.keep(), "state") == "applied"
    assert master.install() == names(master, JOBS) == []


def test_a_secret_follows_the_stored_one_and_leaves_no_copy(master, capfd):
    def store(value):
        path = secrets_path(master.machine).removeprefix(str(master.root))
        master.write(path, b"trustygen-secrets 1\nuser.word " + base64.b64encode(value) + b"\n")

    entry, path = (
        {"secret": "login", "namespace": "shop", "keys": {"a": "word"}},
        "/api/v1/namespaces/shop/secrets/login",
    )
    assert "lacks word" in only(master.install(entry), "message")
    for value, more in ((b"first\xff", {}), (b"second", {}), (b"second", {"type": "example.com/own"})):
        store(value)
        assert only(master.install(entry | more), "state", "restored") == ("applied", [])
        live = master.api.send("GET", path)
        assert (base64.b64decode(live["data"]["a"]), "annotations" in live["metadata"]) == (value, False)
    master.api.send("PATCH", path, {"data": {"a": "eA=="}})
    assert len(only(master.keep(), "restored")) == 1
    assert only(master.install(entry | {"type": "kubernetes.io/tls"}), "state") == "failed"
    assert master.api.send("GET", path)["data"] == live["data"]
    files = [each for each in master.root.rglob("*") if each.is_file() and each.name not in ("secrets", "agent.tar")]
    kept = (
        b"".join(each.read_bytes() for each in files)
        + repr((capfd.readouterr(), master.api.send("GET", INVENTORY))).encode()
    )
    assert base64.b64encode(b"second") not in kept


def is_locked(master):
    try:
        master.api.send("POST", f"{MAPS}?dryRun=All", {"metadata": {"name": "probe"}})
    except ApiError as error:
        assert "webhook" in str(error)
        return True
    return False


@pytest.mark.parametrize("cure", ["remove", "remove without pruning", "remove an earlier version's", "narrow"])
@ONE_MINOR_IN_CI
def test_a_webhook_that_locks_the_cluster_out_can_be_removed(master, cure):
    theirs = guard(["limitranges"]) | {"metadata": {"name": "theirs"}}
    master.api.attempt("POST", GUARDS, theirs)
    if "earlier" in cure:
        master.api.apply(f"{GUARDS}/guard", guard(["*"]), "trustygen")
    else:
        master.install([config_map("before"), guard(["*"])])
    until(lambda: is_locked(master))
    master.install(
        [config_map("after")], *[[guard(["limitranges"])]] * (cure == "narrow"), prune_addons="without" not in cure
    )
    assert names(master, GUARDS) == ["guard"] * (cure == "narrow") + ["theirs"]
    until(lambda: not is_locked(master))
    assert {row["state"] for row in master.keep()} == {"applied"}
    assert ("before" in names(master, MAPS)) == ("without" in cure)
    master.api.attempt("DELETE", f"{MAPS}/before")


@ONE_MINOR_IN_CI
def test_a_leader_does_not_undo_what_another_master_has_installed_since(master, tmp_path):
    master.settings["MASTERS"] = "10.1.0.2 10.1.0.3 10.1.0.4"
    master.install([config_map("a", v="1")])
    other = type(master)(master.project, tmp_path / "other", master.minor, master.kubeconfig)
    other.settings = master.settings
    other.install([config_map("a", v="2"), config_map("b")], leads=False)
    assert master.keep() == []
    assert (master.api.send("GET", f"{MAPS}/a")["data"], "b" in names(master, MAPS)) == ({"v": "2"}, True)
