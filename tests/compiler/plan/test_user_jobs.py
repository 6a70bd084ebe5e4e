"""The spec's `jobs`, under both init systems."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trustygen
from tests.output import only_finding, released

TEXT = st.text(st.sampled_from(list("ab $%'\"\\`;#\n\t{}()*~=-é\u2028")), max_size=12)
SHOW = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['VALUE']]))"


def rows(files):
    return {row["name"]: row for row in json.loads(files["/etc/trustygen/jobs.json"].content)["jobs"]}


@pytest.mark.parametrize("system", ["trusty", "noble"])
def test_words_and_variables_arrive_as_typed(project, system):
    unit = "/etc/init/mine.conf" if system == "trusty" else "/etc/systemd/system/mine.service"
    project.spec("jobs: [{name: mine, run: [id]}]")
    plain_unit = released("node", f"os={system}")[unit].content

    @settings(max_examples=15)
    @given(st.lists(TEXT, max_size=4), TEXT)
    def arrives(words, value):
        job = {"name": "mine", "run": [sys.executable, "-Ic", SHOW, *words], "env": {"VALUE": value}}
        project.write("cluster.yaml", json.dumps({"os": system, "jobs": [job]}).encode())
        files = released()
        assert files[unit].content == plain_unit  # so the init system has nothing to expand
        script = files["/etc/trustygen/jobs/mine.command"].content + b'exec "$@"\n'
        shown = subprocess.run(["sh"], input=script, capture_output=True, check=True).stdout
        assert json.loads(shown) == [words, value]

    arrives()


def test_text_is_a_shell_script(project):
    project.spec("jobs: [{name: mine, run: 'echo $A | tr a b', env: {A: aa}}]")
    script = released()["/etc/trustygen/jobs/mine.command"].content + b'exec "$@"\n'
    assert subprocess.run(["sh"], input=script, capture_output=True, check=True).stdout == b"bb\n"


def test_a_job_takes_its_place_among_ours(project):
    project.spec("""
        jobs:
          - {name: ship, kind: service, run: [ship], after: [warm, runtime], roles: [node]}
          - {name: warm, run: [warm], before: kubelet}
    """)
    files = released()
    table = rows(files)
    assert (table["warm"]["after"], table["warm"]["phase"], table["warm"]["user"]) == (
        ["kube-prepare"],
        "install",
        True,
    )
    assert all(list(table).index(other) < list(table).index(name) for name in table for other in table[name]["after"])
    assert (
        b"start on stopped kube-images RESULT=ok and stopped warm RESULT=ok\n"
        in files["/etc/init/kubelet.conf"].content
    )
    assert b"start on started docker and stopped warm RESULT=ok\n" in files["/etc/init/ship.conf"].content
    assert b"/var/log/ship.log" in files["/etc/logrotate.d/kubernetes"].content
    assert "ship" not in rows(released("master"))
    units = released("node", "os=noble")
    assert b"Requires=kube-images.service warm.service\n" in units["/etc/systemd/system/kubelet.service"].content
    assert b"ship.service" in units["/etc/systemd/system/trustygen.target"].content


def test_the_order_of_the_list_changes_no_release(project):
    jobs = [{"name": name, "run": ["id"], "before": "kubelet"} for name in "abc"]
    ids = set()
    for listed in (jobs, jobs[::-1]):
        project.spec(json.dumps({"jobs": listed}))
        ids.add(trustygen.build(role="node").bundles[0].release_id)
    assert len(ids) == 1


def test_a_job_reruns_when_its_program_or_what_that_names_changes(project):
    project.spec("""
        jobs: [{name: mine, run: [tool]}]
        files:
          - {path: /usr/local/bin/tool, mode: "0755", content: "#!/bin/sh\\ncat /etc/tool.conf\\n"}
          - {path: /etc/tool.conf, content: a}
          - {path: /etc/other.conf, content: a}
    """)
    readers = {path for path, file in released().items() if "mine" in file.restarts}
    assert readers == {
        "/usr/local/bin/tool",
        "/etc/tool.conf",
        "/etc/init/mine.conf",
        "/etc/trustygen/jobs/mine.command",
    }


@pytest.mark.parametrize(
    ("jobs", "code", "words"),
    [
        ("{name: kubelet, run: a}", "job-name-taken", "trustygen itself"),
        ("{name: containerd, run: a}", "job-name-taken", "trustygen itself"),
        ("{name: ssh, run: a}", "job-name-taken", "the system"),
        ("{name: a, run: a}, {name: A, run: b}", "job-name-taken", "also named"),
        ("{name: ../a, run: a}", "bad-value", "cannot be"),
        ("{name: a}", "missing-key", "run"),
        ("{name: a, run: []}", "bad-value", "empty"),
        ("{name: a, run: ' '}", "bad-value", "no program"),
        ("{name: a, run: [ls -l]}", "bad-value", "each word"),
        ("{name: a, run: a, env: {A-B: c}}", "bad-value", "underscores"),
        ("{name: a, run: a, after: kublet}", "bad-job-order", "did you mean kubelet?"),
        ("{name: a, run: a, before: containerd}", "bad-job-order", "write runtime"),
        ("{name: a, run: a, after: kube-addons}", "bad-job-order", "for ever on node"),
        ("{name: a, run: a, before: kube-health-monitor}", "bad-job-order", "report"),
        ("{name: a, run: a, after: a}", "bad-job-order", "a waits for a"),
        ("{name: a, run: a, after: kubelet, before: kube-images}", "bad-job-order", "a waits for kubelet"),
        ("{name: a, run: a, before: kube-prepare}", "bad-job-order", "no `after`"),
        ("{name: a, run: a, pools: [web]}", "unknown-pool", "web"),
    ],
)
def test_mistakes(project, jobs, code, words):
    project.spec(f"jobs: [{jobs}]")
    finding = only_finding()
    assert (finding.code, finding.origin.line) == (code, 1)
    assert words in f"{finding.message} {finding.hint}"


def test_a_name_may_serve_twice_on_different_machines(project):
    project.spec("jobs: [{name: a, run: [one], roles: master}, {name: a, run: [two], roles: node}]")
    assert released()["/etc/trustygen/jobs/a.command"].content == b"set -- two\n"


@pytest.mark.parametrize("entry", ['content: "#!/bin/sh\\n"', 'mode: 755, content: "#!/bin/sh\\r\\n"'])
def test_a_program_that_cannot_run_is_refused(project, entry):
    project.spec(f"jobs: [{{name: a, run: [/opt/a]}}]\nfiles: [{{path: /opt/a, {entry}}}]")
    assert only_finding().code == "script-cannot-run"


def test_a_program_for_other_machines_is_warned_of(project):
    project.spec("jobs: [{name: a, run: [/opt/a]}]\nfiles: [{path: /opt/a, content: x, mode: 755, roles: node}]")
    assert only_finding("warning").code == "job-without-program"
