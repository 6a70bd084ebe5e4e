from trustygen.cluster.status.evidence import Evidence, from_api

JOBS = "jobs: [{name: warm, kind: task, run: [/bin/true]}, {name: ship, kind: service, run: [/bin/cat]}]\n"


def test_status_shows_each_addon_and_job(demo, cloud):
    demo.spec((demo.folder / "cluster.yaml").read_text() + JOBS)
    cloud.add(
        "demo-master",
        "ready gate -",
        "step warm done 1 2 -",
        "step kube-prepare done 1 2 -",
        "job ship failed 3 it exits",
        "addon a.yaml applied",
        "addon-pods a.yaml 1 2 Deployment web: ImagePullBackOff",
        "addon b.yaml failed no such kind",
    )
    lines = [" ".join(line.split()) for line in demo.run("status").stdout.splitlines()]
    expected = {
        "a.yaml applied 1/2 Deployment web: ImagePullBackOff",
        "b.yaml failed - no such kind",
        "warm done demo-master 0",
    }
    assert {*expected, "ship failed demo-master 3 it exits"} <= set(lines)
    assert not any("kube-prepare" in line for line in lines)
    status = demo.json("status")
    assert (status["status"], "addons-failed" in [finding["code"] for finding in status["findings"]]) == (4, True)
    report = status["machines"][0]["report"]
    assert report["jobs"] == [{"name": "ship", "state": "failed", "restarts": 3, "message": "it exits"}]


def test_logs_take_the_users_jobs_and_no_other_programs():
    class Api:
        def get(self, path):
            return {}

        def items(self, path, **query):
            return []

        def text(self, path):
            return "".join(f'<a href="{name}.log">' for name in ("kubelet", "ship", "auth"))

    evidence = Evidence()
    from_api(evidence, Api(), "m", ["ship"])
    assert [name for name in evidence.files if "/log/" in name] == [
        "m/api/var/log/kubelet.log",
        "m/api/var/log/ship.log",
    ]


def test_a_master_that_is_not_well_shows_no_count_of_pods(demo, cloud):
    cloud.add("demo-master", "failed kubelet kubelet-down gone", "addon a.yaml applied", "addon-pods a.yaml 2 2")
    assert "a.yaml applied -" in [" ".join(line.split()) for line in demo.run("status").stdout.splitlines()]
