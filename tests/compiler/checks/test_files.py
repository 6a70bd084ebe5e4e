"""Files that collide, hold keys, or would not survive a reboot."""

import base64
import json
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from trustygen.compiler.checks.credentials import holds_private_key

KEY = ec.generate_private_key(ec.SECP256R1())
FORMATS = serialization.PrivateFormat
PEMS = [
    KEY.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    for form in (FORMATS.PKCS8, FORMATS.TraditionalOpenSSL, FORMATS.OpenSSH)
]
PUBLIC = KEY.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def findings(project, text):
    project.spec(text)
    return project.json("check")["findings"]


def files(*entries):
    return "files:\n" + "".join(f"  - {{content: '', path: {entry}}}\n" for entry in entries)


@pytest.mark.parametrize(
    ("entries", "line", "words"),
    [
        (["/etc/init/kubelet.conf"], 2, "trustygen itself"),
        (["//etc/./init//kubelet.conf"], 2, "trustygen itself"),
        (["/etc/docker/daemon.json"], 2, "components.docker.config"),
        (["/etc/init/kubelet.conf/a"], 2, "one of trustygen's own files"),
        (["/etc/init"], 2, "is a folder"),
        (["/usr/local/bin"], 2, "is a folder"),
        (["/etc/kubernetes/pki/ca.crt"], 2, "manages"),
        (["/var/lib/trustygen/current"], 2, "manages"),
        (["/opt/kubernetes/bin/kubelet"], 2, "manages"),
        (["/etc/kubernetes/manifests/kube-proxy.manifest"], 2, "at boot"),
        (["/a", "/a"], 3, "cluster.yaml:2"),
        (["/a/b", "/a"], 3, "a folder of /a/b"),
    ],
)
def test_collisions(project, entries, line, words):
    found = findings(project, files(*entries))
    assert {(f["severity"], f["code"], f["line"]) for f in found} == {("error", "file-collision", line)}
    assert words in f"{found[0]['message']} {found[0]['hint']}"


def test_near_misses_do_not_collide(project):
    entries = [
        "/a, roles: master",
        "/a, roles: node",
        "/ab",
        "/opt/kubernetes-tools/a",
        "/runner/a",
        "/etc/init/a.conf",
    ]
    assert findings(project, files(*entries)) == []


@pytest.mark.parametrize("pem", PEMS, ids=["pkcs8", "openssl", "openssh"])
def test_keys_are_found_however_they_are_wrapped(pem):
    account = json.dumps({"private_key": pem.decode()})
    wrapped = [
        pem,
        pem.replace(b"\n", b"\r\n"),
        pem.replace(b"\n", b" "),
        account.encode(),
        json.dumps(account).encode(),
    ]
    assert all(map(holds_private_key, [*wrapped, b"client-key-data: " + base64.b64encode(pem)]))


@pytest.mark.parametrize(
    "content",
    [PUBLIC, base64.b64encode(PUBLIC), b'grep -q -- "-----BEGIN PRIVATE KEY-----" "$1"\n'],
    ids=["public", "public in base64", "script"],
)
def test_what_is_no_private_key(content):
    assert not holds_private_key(content)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("files:\n  - {path: /a, file: key.pem}", 2),
        ("files:\n  - {path: /a, content: QUOTED}", 2),
        ("addons:\n  - secret.yaml", 2),
        ("components:\n  docker:\n    config:\n      labels: [QUOTED]", 4),
    ],
)
def test_a_key_is_refused_and_never_shown(project, text, line):
    pem = PEMS[0].decode()
    project.write("key.pem", pem)
    header = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  key: |\n"
    project.write("secret.yaml", header + textwrap.indent(pem, "    "))
    found = findings(project, text.replace("QUOTED", json.dumps(pem)))
    assert [(finding["code"], finding["line"]) for finding in found] == [("private-key", line)]
    assert pem.splitlines()[1] not in project.run("check").output


@pytest.mark.parametrize(
    "text",
    [
        "components: {kubelet: {flags: {cert-dir: /var/run/kubernetes}}}",
        "components: {kubelet: {config: {tlsCertFile: /run/a.crt}}}",
        "components: {docker: {config: {data-root: /tmp}}}",
        "components: {etcd: {flags: {wal-dir: /var/lib/../../dev/shm/wal}}}",
        "files: [{path: /run/a, content: x}]",
    ],
)
def test_state_that_a_reboot_clears(project, text):
    (finding,) = (finding for finding in findings(project, text) if finding["code"] == "volatile-state")
    assert (finding["severity"], finding["line"]) == ("warning", 1)
    assert "reboot" in finding["message"]


def test_what_belongs_under_run_is_left_alone(project):
    flags = "{resolv-conf: /run/resolvconf/resolv.conf, lock-file: /var/run/lock/kubelet.lock}"
    assert findings(project, f"components: {{kubelet: {{flags: {flags}}}}}") == []
