import json
from pathlib import Path

import pytest
import yaml

from tests.cluster.fleet.cloud import SPEC, outcome

MORE_PODS = "--set=components.kubelet.flags.max-pods=64"


def test_against_the_live_cluster(demo, running):
    assert demo.run("diff").stdout == "No changes.\n"
    shown = demo.run("diff", MORE_PODS, "--set=pools.web.machine_type=e2-standard-4").stdout
    for expected in (
        "master: updated in place, restarting kubelet\n  changed /etc/trustygen/kubelet.command\n",
        "  changed /etc/trustygen/kubelet.command\n    restarts kubelet\n",
        "node-web: replaced by new machines\n",
        "    machine type: e2-standard-2 -> e2-standard-4\n",
        "pool web: drain and replace 3 machines, 1 at a time\n",
    ):
        assert expected in shown
    assert any(line.startswith("    +") and "--max-pods=64" in line for line in shown.splitlines())
    assert not running.compute.writes


@pytest.mark.parametrize("setting", ["master.names=[api.example.com]", "certificate_lifetime=720h"])
def test_new_certificates_are_said_to_restart_the_control_plane(demo, running, setting):
    (master,) = (each for each in demo.json("diff", "--set", setting)["releases"] if each["machines"] == ["master"])
    assert {"etcd", "kube-apiserver", "kube-proxy", "kubelet"} <= set(master["restarts"])


def test_a_release_that_left_the_bucket_is_said_to(demo, running):
    running.bucket.objects.clear()
    assert "no longer in the bucket" in demo.run("diff", MORE_PODS).stdout


def test_releases_that_left_the_bucket_are_a_change_and_are_staged_again(demo, running):
    staged = set(running.bucket.objects)
    running.bucket.objects.clear()
    report = demo.json("diff")
    assert (report["changed"], sorted(report["unstaged"])) == (True, sorted(f"gs://bucket/{name}" for name in staged))
    shown = demo.run("up", "--yes").stdout
    assert (shown.count("+ stage gs://"), "No changes" in shown) == (2, False)
    assert set(running.bucket.objects) == staged
    assert demo.run("diff").stdout == "No changes.\n"


@pytest.mark.parametrize("name", ["demo-master", "demo-pool-web"])
def test_a_rollback_is_a_change(demo, running, name):
    running.fails = lambda machine: machine.name.startswith(name)
    change = (MORE_PODS, "--set=pools.web.update_batch=3")
    assert demo.json("up", "--yes", "--in-place", *change)["status"] == 4
    for command in (["diff"], ["up", "--dry-run"]):
        report = demo.json(*command, *change)
        (lag,) = report["lags"]
        assert (report["changed"], lag["cause"], lag["retried"]) == (True, "rolled-back", True)
        assert len(lag["machines"]) == (1 if name == "demo-master" else 3)
        shown, wanted = demo.run(*command, *change).stdout, lag["wanted"]
        assert f"runs release {lag['running']}, because {wanted} was rolled back; {wanted} is tried again" in shown
        assert "updated in place, restarting kubelet" in shown
        assert "--max-pods=64" in shown
    back = demo.json("diff")
    assert (back["changed"], back["lags"][0]["retried"]) == (True, False)


def test_injected_machines_are_compared_by_their_reports_and_the_bucket(demo, cloud):
    cloud.add("boss")
    inject = ("inject", "--role=master", "--instance=boss")
    demo.run("stage")
    demo.run(*inject)
    cloud.boot(cloud.machines.get("boss"))
    assert demo.json("diff")["changed"] is False
    cloud.bucket.objects.clear()
    assert len(demo.json("diff")["unstaged"]) == 1
    cloud.fails = lambda machine: True
    demo.run("stage", MORE_PODS)
    demo.run(*inject, MORE_PODS)
    assert "was rolled back" in demo.run("diff", MORE_PODS).stdout


def test_refused_secrets_are_a_change_and_a_garbled_report_stops_no_plan(demo, running):
    running.nodes()[0].guest_attributes["trustygen/report"] = "nonsense"
    assert demo.json("diff")["changed"] is False
    release = running.master.metadata["user-data"].split()[4]
    running.report(running.master, "ready gate -", f"step kube-update failed 1 2 update-refused {release} bad secrets")
    assert f"master: runs release {release}, and its new secrets were refused" in demo.run("diff").stdout


@pytest.mark.parametrize(
    ("setting", "line"),
    [
        ("pools.web.size=auto", "pools.web.size: 3 -> auto"),
        ("pools.web.machine_type=e2-highcpu-2", "pools.web.machine_type: e2-standard-2 -> e2-highcpu-2"),
        ("pools.web.spot=true", "pools.web.spot: false -> true"),
        ("pools.web.instance.tags=[b, a]", "pools.web.instance.tags: none -> a, b"),
        ("pools.web.instance.metadata.a=hunter2", "pools.web.instance.metadata: none -> a="),
        ("master.disk_gb=77", " -> 77"),
        ("gce.api_networks=198.51.100.0/24", "gce.api_networks: none -> 198.51.100.0/24"),
        ("gce.bucket=gs://other", "gce.bucket: gs://bucket/prefix -> gs://other"),
        ("gce.egress=external-address", "gce.egress: nat -> external-address"),
    ],
)
def test_offline_it_shows_what_no_release_holds(demo, setting, line):
    demo.run("build")
    demo.run("build", "-o", "new", f"--set={setting}")
    for arguments in (["dist", f"--set={setting}"], ["dist", "new"]):
        assert demo.json("diff", *arguments)["changed"] is True
        shown = demo.run("diff", *arguments).stdout
        assert (shown.count(line), "hunter2" in shown) == (1, False)


@pytest.mark.parametrize("role", ["all", "node"])
@pytest.mark.parametrize(
    ("version", "codes"), [("1.31", (1, "downgrade")), ("1.34", (1, "skipped-minor")), ("1.33", (0,))]
)
def test_offline_it_refuses_the_steps_that_up_refuses(demo, role, version, codes):
    demo.run("build", "--role", role, "--set=kubernetes=1.32")
    demo.run("build", "--role", role, "-o", "new", f"--set=kubernetes={version}")
    assert outcome(demo.json("diff", "dist", f"--set=kubernetes={version}")) == codes
    assert outcome(demo.json("diff", "dist", "new")) == codes


def test_a_build_that_records_no_settings_opens_and_the_diff_says_so(demo):
    demo.run("build")
    Path("dist/master/settings.json").write_text("[]")
    assert outcome(demo.json("diff", "dist")) == (1, "damaged-build")
    Path("dist/master/settings.json").write_text('{"format": 2}')
    assert outcome(demo.json("diff", "dist")) == (1, "newer-format")
    for path in Path("dist").glob("*/settings.json"):
        path.unlink()
    shown = demo.run("diff", "dist", "--set=pools.web.size=5").stdout
    assert ("No changes" in shown, "are not compared" in shown) == (False, True)
    assert demo.json("diff", "dist")["settings_compared"] is False


def test_between_builds_pools_that_change_alike_are_shown_once(project):
    project.spec(SPEC + "  db: {size: 1}\n")
    project.run("build", "-o", "old")
    project.run("build", "-o", "new", MORE_PODS, "--set=pools.extra.size=1")
    assert project.json("diff", "old")["changed"] is False
    assert project.json("diff", "old/master")["changed"] is False
    releases = project.json("diff", "old", "new")["releases"]
    assert [(release["machines"], release["effect"]) for release in releases] == [
        (["master"], "in-place"),
        (["node-db", "node-web"], "replaced"),
        (["node-extra"], "added"),
    ]
    assert outcome(project.json("diff", "nowhere")) == (1, "damaged-build")


def test_secrets_are_masked_and_still_show_as_changed(project):
    def build(name, secret):
        project.spec(rf"""
            files:
              - {{path: /etc/private, content: "{secret}\n", mode: "0600"}}
              - {{path: /etc/app.yaml, content: "kind: Secret\ndata: {secret}\n"}}
              - {{path: /etc/app.conf, content: "password={secret}\n- name: DB_PASSWORD\n  value: {secret}\n"}}
              - {{path: /etc/motd, content: "{name}\e[2J\n"}}
            """)
        assert outcome(project.json("build", "--role", "node", "-o", name))[:1] == (0,)

    build("old", "hunter2")
    build("new", "hunter3")
    shown = project.run("diff", "old", "new").stdout
    assert "hunter" not in shown + str(project.json("diff", "old", "new"))
    assert shown.count("(content masked)") == 2
    assert "+password=[redacted]" in shown
    assert "+new?[2J" in shown


def test_registry_and_url_passwords_are_masked(project):
    def build(name, secret):
        auth = {"registry": {"configs": {"r.example": {"auth": {"username": "me", "password": secret}}}}}
        spec = {
            "os": "noble",
            "components": {"containerd": {"config": {"plugins": {"io.containerd.grpc.v1.cri": auth}}}},
            "artifacts": {"cni": {"url": f"https://me:{secret}@example.com/cni.tgz", "sha256": "a" * 64}},
        }
        project.spec(json.dumps(spec))
        assert project.json("build", "--role", "node", "-o", name)["status"] == 0

    build("old", "hunter2")
    build("new", "hunter3")
    shown = project.run("diff", "old", "new").stdout
    assert "containerd.toml" in shown
    assert "hunter" not in shown + str(project.json("diff", "old", "new"))


def test_a_secret_after_a_flag_is_masked_in_every_form(project):
    def build(name, secret):
        words = ["/bin/agent", "--password", secret, "--api-key", f"it's {secret}\n{secret}", f"--token=a b'{secret}"]
        lines = [
            f"agent --db-password {secret} --user ada",
            f"agent -token 'a {secret}' --secret \"b {secret}\" --pass c\\ {secret}",
            f"agent --client-secret \\\n  {secret} --password-file /etc/shown",
        ]
        container = {"name": "c", "image": "i:1", "args": [*words, *lines]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [container]}}
        forms = {
            "block.yaml": yaml.safe_dump(pod),
            "flow.yaml": yaml.safe_dump(pod, default_flow_style=True),
            "line.json": json.dumps(pod),
            "lines.json": json.dumps(pod, indent=2),
            "noted.yaml": f"- --password  # ours\n\n# today's\n- a {secret}\n- --token\n- |\n  {secret}\n",
            "folded.yaml": f"run: >\n  agent --password\n  {secret}\n",
            "script.sh": "\n".join(lines),
        }
        jobs = [{"name": f"job-{number}", "run": run} for number, run in enumerate([words, *lines])]
        files = [{"path": f"/etc/{name}", "content": text} for name, text in forms.items()]
        project.spec(json.dumps({"jobs": jobs, "files": files}))
        assert project.json("build", "--role", "node", "-o", name)["status"] == 0

    project.run("build", "--role", "node", "-o", "bare")
    build("old", "hunter2")
    build("new", "hunter3")
    for earlier in ("bare", "old"):
        shown = project.run("diff", earlier, "new").stdout
        assert [line for line in shown.splitlines() if "hunter" in line] == []
        assert "hunter" not in str(project.json("diff", earlier, "new"))
        assert "--db-password [redacted] --user ada" in shown
        assert "--password-file /etc/shown" in shown
