"""Entries of `files` that cannot be written, would stop a boot, or would do nothing."""

import json

import pytest

DROP_IN = "/etc/systemd/system/kubelet.service.d/own.conf"
UNIT = "[Service]\nExecStart=/bin/true\n"
POLICY = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}"
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
POD["spec"] = {"containers": [{"name": "a", "image": "a:1"}]}


def check(project, files, os="noble", **spec):
    """`files` maps a path to its content, or to its content and mode."""
    pairs = {path: value if isinstance(value, tuple) else (value, "0644") for path, value in files.items()}
    entries = [{"path": path, "content": content, "mode": mode} for path, (content, mode) in pairs.items()]
    project.spec(json.dumps({"os": os, "files": entries, **spec}))
    return project.json("check")["findings"]


def verdicts(*arguments, **options):
    return [f"{finding['severity']} {finding['code']}" for finding in check(*arguments, **options)]


@pytest.mark.parametrize(
    "path",
    [
        *("/etc/apt/sources.list.d", "/etc/modprobe.d", "/lib/systemd/system", "/etc/sudoers.d", "/var/tmp", "/sbin"),
        *("/proc/sys/vm/swappiness", "/sys/kernel/mm/a", "/dev/null", "/etc/mtab", "/etc/hosts/a", "/bin/sh/a/b"),
        *("/etc/resolv.conf/a", "/etc/os-release/a", "/etc/systemd/system/ssh.service.d"),
    ],
)
def test_a_path_that_cannot_be_written(project, path):
    assert verdicts(project, {path: "x"}) == ["error file-collision"]


@pytest.mark.parametrize(
    "path", ["/bin/sh", "/usr/local/bin/curl", "/usr/bin/python3", "/etc/ld.so.preload", "/etc/passwd", "/root/.curlrc"]
)
def test_a_file_that_would_keep_a_machine_from_reporting(project, path):
    assert verdicts(project, {path: "x"}) == ["error system-file"]


def test_system_files_that_may_be_replaced(project):
    files = {"/etc/hosts": "127.0.0.1 localhost\n", "/etc/motd": "x", "/etc/apt/sources.list.d/a.list": "x"}
    assert verdicts(project, files | {"/usr/local/bin/jq": "x", "/etc/default/a": "x", "/devices": "x"}) == []
    assert verdicts(project, {"/etc/hosts": "10.1.1.1 a\n"}) == ["warning system-file"]


@pytest.mark.parametrize(("content", "refused"), [(POLICY, True), (f"\n {POLICY}", True), (f"# a\n{POLICY}", False)])
def test_a_file_that_kubernetes_takes_for_json(project, content, refused):
    components = {"kube-apiserver": {"flags": {"audit-policy-file": "/etc/kubernetes/audit.yaml"}}}
    found = verdicts(project, {"/etc/kubernetes/audit.yaml": content}, components=components)
    assert ("error not-json" in found) == refused


def test_flow_style_is_fine_where_kubernetes_does_not_read_it(project):
    assert verdicts(project, {"/etc/a.yaml": POLICY}) == []


@pytest.mark.parametrize(("quote", "expected"), [('"', []), ("'", ["error not-json"])])
def test_a_static_pod_that_starts_with_a_brace(project, quote, expected):
    project.write("a.yaml", json.dumps(POD).replace('"', quote))
    assert verdicts(project, {}, pods=["a.yaml"]) == expected


def test_a_blank_argument(project):
    head = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n containers:\n - name: a\n   image: a:1\n   args:\n"
    project.write("a.yaml", head + "   - ''\n   - {{ extra }}\n")
    (finding,) = check(project, {}, pods=["a.yaml"], pillar={"extra": ""})
    assert (finding["code"], finding["line"]) == ("empty-argument", 10)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({DROP_IN: UNIT}, ["error bad-drop-in"]),
        ({DROP_IN: "[Service]\nExecStart=\nExecStart=/bin/true\n"}, ["warning bad-drop-in"]),
        ({DROP_IN: "[Service]\nType=forking\n"}, ["warning bad-drop-in"]),
        ({DROP_IN: "[Service]\nLimitNOFILE=9999\n"}, []),
        ({DROP_IN.removesuffix(".conf"): "[Service]\n"}, ["warning bad-drop-in"]),
        (
            {"/etc/systemd/system/a.service": UNIT + "[Install]\nWantedBy=multi-user.target\n"},
            ["warning never-started"],
        ),
        ({"/etc/systemd/system/a.service": UNIT, DROP_IN: "[Unit]\nWants=a.service\n"}, []),
        ({"/etc/sysctl.d/a.conf": "vm.swappiness=1"}, ["warning not-in-force"]),
        ({"/etc/modules-load.d/a.conf": "ip_vs"}, ["warning not-in-force"]),
        ({"/usr/local/share/ca-certificates/a.crt": "x"}, ["warning not-in-force"]),
        ({"/opt/a": ("#!/bin/sh\r\n", "0755")}, ["warning script-cannot-run"]),
    ],
)
def test_under_systemd(project, files, expected):
    assert verdicts(project, files) == expected


@pytest.mark.parametrize(
    ("script", "runs"),
    [
        (("#!/bin/sh\n", "0755"), True),
        (("#!/bin/sh\n", "0644"), False),
        (("#!/bin/sh\r\n", "0755"), False),
        (("\ufeff#!/bin/sh\n", "0755"), False),
        (("true\n", "0755"), False),
    ],
)
def test_a_script_that_a_unit_runs(project, script, runs):
    found = verdicts(project, {"/opt/a": script, DROP_IN: "[Service]\nExecStartPre=/opt/a --b\n"})
    assert found == ([] if runs else ["error script-cannot-run"])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"/etc/init/a.conf": "exec /bin/true\n"}, ["warning never-started"]),
        ({"/etc/init/a.conf": "start on started kubelet\nexec /bin/true\n"}, []),
        ({"/etc/init/a.conf": "start on started kubelet\nexec /opt/a\n", "/opt/a": "x"}, ["error script-cannot-run"]),
        ({"/etc/init/kubelet.override": "exec /bin/true\n"}, ["warning bad-drop-in"]),
        ({"/etc/init/kubelet.override": "limit nofile 9999 9999\n"}, []),
    ],
)
def test_under_upstart(project, files, expected):
    assert verdicts(project, files, os="trusty") == expected


def test_a_script_that_a_job_runs(project):
    (finding,) = check(project, {"/opt/a": "#!/bin/sh\n"}, jobs=[{"name": "warm", "kind": "task", "run": ["/opt/a"]}])
    assert finding["message"] == "the job warm cannot run /opt/a: its mode is 0644"


@pytest.mark.parametrize("path", ["/etc/apt/sources.list.d", "/proc/a", "/etc/kubernetes/pki/ca.key"])
def test_a_secrets_path_is_checked_like_any_other(project, path):
    project.spec(json.dumps({"files": [{"path": path, "secret": "a"}]}))
    assert [finding["code"] for finding in project.json("check")["findings"]] == ["file-collision"]
