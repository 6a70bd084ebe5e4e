"""Jobs among the user's files, beside ours."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.checks import jobs
from trustygen.compiler.checks.upstart_syntax import JobSyntaxError, parse_job
from trustygen.compiler.emit.files import machine_files
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.spec.load import read_spec

ACCEPTED = [
    'description "two\nlines" # why\nauthor me',
    "start on (started a # first\n  or started b)\nstop on runlevel [!2345]",
    "start on started a \\\n  and stopped b RESULT=ok",
    "script\n  not a stanza; it's shell\n  end script # done\ntask",
    "pre-start script\n  true\nend script\npost-stop exec rm -f $(echo /x)",
    "exec script",
    "env A='b c'\nenv B=$(x)\nexport A B\nemits x y",
    "respawn\nrespawn limit 10 5\nrespawn limit unlimited",
    "limit nofile 1024 unlimited\noom score -999\noom never\nnice -20\numask 022",
    "kill signal SIGINT\nkill timeout 5\nreload signal HUP\nnormal exit 0 TERM",
    "console log\r\nexpect fork\r\nchdir /\r\nmanual\r",
]
REFUSED = [
    'description ""',
    "respwan",
    "description two words",
    "description",
    'description "open',
    "start on",
    "start started a",
    "start on started a\n  and started b",
    "start on (started a",
    "start on started a)",
    "start on started a and",
    "start on (a) (b)",
    "start on stopped RESULT=ok a",
    "script\n  true",
    "end script",
    "pre-start true",
    "env A=b C=d",
    "export",
    "task now",
    "respawn limit 5",
    "respawn limit unlimited 5",
    "limit nofile 1024",
    "oom score -1001",
    "nice 20",
    "umask 089",
    "kill timeout 5s",
    "kill signal NONSUCH",
    "console file",
    "expect forking",
    "echo hello",
]


def findings(project, os_name="trusty", pool="default", **contents):
    folder, suffix = ("/etc/init", "conf") if os_name == "trusty" else ("/etc/systemd/system", "service")
    files = [{"path": n if "/" in n else f"{folder}/{n}.{suffix}", "content": text} for n, text in contents.items()]
    project.spec(json.dumps({"os": os_name, "files": files}))
    cluster, problems = read_spec((), ())
    assert cluster, problems
    return list(
        jobs.check_files(
            cluster,
            machine_files(cluster, Planner(cluster).plan(cluster.node_groups[pool] if pool else cluster.masters[0])),
        )
    )


def brief(found):
    return [f"{finding.severity} {finding.code}" for finding in found]


def is_accepted(text):
    try:
        parse_job(text)
    except JobSyntaxError:
        return False
    return True


@pytest.mark.parametrize("os_name", ["trusty", "noble"])
@pytest.mark.parametrize("pool", [None, "default"])
def test_our_own_jobs_are_clean(project, os_name, pool):
    assert findings(project, os_name, pool) == []


@pytest.mark.parametrize("text", ACCEPTED + REFUSED)
def test_stanzas(text):
    assert is_accepted(text) == (text in ACCEPTED)


def test_real_upstart_agrees_on_every_stanza(tmp_path):
    if not (folder := os.environ.get("TRUSTYGEN_TEST_UPSTART")):
        pytest.skip("set TRUSTYGEN_TEST_UPSTART to a folder with upstart's init and initctl")
    texts = {f"job{number}": text for number, text in enumerate(ACCEPTED + REFUSED)}
    for name, text in texts.items():
        (tmp_path / f"{name}.conf").write_text(text + "\n")
    environment = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = [Path(folder, "init"), "--user", "--no-dbus", "--no-startup-event", "--confdir", tmp_path]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as init:
        try:
            environment["UPSTART_SESSION"] = f"unix:abstract=/com/ubuntu/upstart-session/{os.getuid()}/{init.pid}"
            for _ in range(200):
                listing = subprocess.run([Path(folder, "initctl"), "list"], env=environment, capture_output=True)
                if listing.returncode == 0:
                    break
                time.sleep(0.05)
        finally:
            init.kill()
    loaded = {texts[line.split()[0]] for line in listing.stdout.decode().splitlines()}
    assert loaded == set(filter(is_accepted, texts.values()))


@given(st.lists(st.sampled_from(["start on", "and", "or", "script", "end", "A=b", "exec", *"a()\\#'\"\0é\n"])))
def test_any_text_is_read_or_refused_at_one_of_its_lines(words):
    text = " ".join(words)
    try:
        line = parse_job(text).start_line
    except JobSyntaxError as error:
        line = error.line
    assert 0 <= line <= text.count("\n") + 1


def test_a_bad_stanza_fails_the_build_with_its_line(project):
    project.spec('files:\n  - {path: /etc/init/a.conf, content: "# a\\nscript\\n  x\\nend script\\nrespwan\\n"}')
    report = project.json("check")
    [finding] = (finding for finding in report["findings"] if finding["severity"] == "error")
    assert (report["status"], finding["line"], finding["hint"]) == (1, 2, "did you mean respawn?")
    assert finding["message"].startswith("/etc/init/a.conf:5: ")


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({"a": "start on started kubelet and (filesystem or block-device-added or stopped cloud-final)"}, []),
        ({"a": "start on stopped kube-images RESULT=ok or stopped JOB=kube-join RESULT=failed"}, []),
        ({"a": "start on stopped kubelet or started kube*"}, []),
        ({"a": "start on one and two", "b": "emits one", "/opt/x": "initctl emit --no-wait two"}, []),
        ({"a": "start on started kubelett"}, ["error unknown-event"]),
        ({"a": "start on cloud-confg"}, ["error unknown-event"]),
        ({"a": "start on my-images-event"}, ["warning unknown-event"]),
        ({"a": "start on started nginx"}, ["warning unknown-event"]),
        ({"a": "start on filesystem and net-device-up IFACE=eth0"}, ["warning unknown-event"]),
        ({"a": "start on stopped kube-images"}, ["error starts-after-failure"]),
        ({"a": "start on started b", "b": "task"}, ["warning starts-after-failure"]),
        ({"a": "start on started b", "b": "start on started a", "c": "start on started b"}, ["error job-cycle"]),
        ({"a": "start on started b or filesystem", "b": "start on started a"}, []),
        ({"/etc/init/docker.override": "start on started kubelet"}, ["error job-cycle"]),
        ({"a": "cgroup cpu"}, ["error bad-stanza"]),
        ({"/etc/systemd/system/a.service": "[Unit]"}, ["warning job-never-read"]),
    ],
)
def test_upstart_graphs(project, contents, expected):
    found = findings(project, **contents)
    assert brief(found) == expected
    assert all(finding.origin.file == "cluster.yaml" for finding in found)


def unit(relations="", service=""):
    return f"[Unit]\n{relations}\n[Service]\n; why\nExecStart=/bin/echo \\\n  more\n{service}\n"


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ({"a": unit("After=kubelet.service network.target nginx.service", "LimitNOFILE=5\nX-Own=1")}, []),
        ({"a": unit("After=kube-images.service\nRequires=kube-images.service")}, []),
        ({"/etc/systemd/system/kubelet.service.d/a.conf": "[Service]\nNice=5"}, []),
        ({"a": unit(service="Restrat=always")}, ["error bad-stanza"]),
        ({"a": unit(service="After=kubelet.service")}, ["error bad-stanza"]),
        ({"a": unit(service="respawn")}, ["error bad-stanza"]),
        ({"a": unit(service="PrivatePIDs=yes\nZebra=1")}, ["warning bad-stanza"] * 2),
        ({"a": "[Service]\nUser=a"}, ["error bad-stanza"]),
        ({"a": unit("After=kubelett.service")}, ["error unknown-event"]),
        ({"a": unit("Requires=nginx.service")}, ["warning unknown-event"]),
        ({"a": unit("After=kube-images.service")}, ["warning starts-after-failure"]),
        ({"a": unit("After=kubelet.service\nBefore=containerd.service")}, ["error job-cycle"]),
        ({"/etc/init/a.conf": "task"}, ["warning job-never-read"]),
    ],
)
def test_systemd_graphs(project, contents, expected):
    found = findings(project, "noble", **contents)
    assert brief(found) == expected
    assert all(finding.origin.file == "cluster.yaml" for finding in found)
