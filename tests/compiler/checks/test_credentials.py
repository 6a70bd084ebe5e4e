"""Credentials are warned of, and never shown."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.redaction import find_credentials, mask_credentials

WORD = "s3cr3tw0rd123456"
LOGIN = base64.b64encode(f"me:{WORD}".encode()).decode()
TEXTS = [
    json.dumps({"auths": {"a.example.com": {"auth": LOGIN}}}),
    json.dumps({"auths": {"a.example.com": {"identitytoken": WORD}}}),
    f"abc123.{WORD}\n",
    f"kind: EncryptionConfiguration\nkeys: [{{name: a, secret: {LOGIN}}}]",
    f"users:\n- user:\n    token: {WORD}\n",
    f'[auth]\npassword = "a {WORD}"\n',
    f"export AWS_SECRET_ACCESS_KEY={WORD}\n",
    f"curl https://me:a@{WORD}@example.com/a",
    f"curl https://{WORD}@example.com/a",
    f"curl 'https://example.com/a?b=c&X-Goog-Signature={WORD}'",
    f"curl -H 'Authorization: Bearer {WORD}'",
    f"machine example.com login me password {WORD}\n",
    f"- name: DB_PASSWORD\n  value: {WORD}\n",
]
HARMLESS = [
    "me ALL=(ALL) NOPASSWD: ALL",
    "passwd: files systemd",
    "PasswordAuthentication no",
    'curl -H "Authorization: Bearer $TOKEN" https://me:${PASSWORD}@example.com',
    "TOKEN=$(cat /run/token)\ntoken = arguments.token\npassword = read()",
    "tokenFile: /etc/token\nautomountServiceAccountToken: true\npassword: ''\nsecret: my-own-name",
    "docker://example.com/a:1@sha256:0123 ssh://git@example.com docker://a:1@sha256:01",
]


def only_warning(project, spec):
    project.spec(json.dumps({"os": "noble", **spec}))
    for style in ("text", "json", "github"):
        output = project.run("check", "--format", style).output
        assert WORD not in output
        assert LOGIN not in output
    (finding,) = project.json("check")["findings"]
    assert (finding["severity"], finding["code"]) == ("warning", "credential-in-spec")
    assert "trustygen secrets add" in finding["hint"]
    return finding


@pytest.mark.parametrize("run", [["tool", "--password", WORD], f"tool --db-password '{WORD}' --token $TOKEN"])
def test_after_a_flag_of_a_job(project, run):
    assert "a password" in only_warning(project, {"jobs": [{"name": "j", "run": run}]})["message"]


@pytest.mark.parametrize("text", TEXTS)
def test_in_a_file(project, text):
    finding = only_warning(project, {"files": [{"path": "/etc/a", "content": text}]})
    assert ("encrypt_secrets" in finding["hint"]) == ("Encryption" in text)


@pytest.mark.parametrize("text", [*TEXTS, f"kind: Secret\ndata:\n  a: {LOGIN}\n  b: |\n    {WORD}\ntype: a\n"])
def test_masking_hides_the_value_and_keeps_the_lines(text):
    masked = mask_credentials(text)
    assert WORD not in masked
    assert LOGIN not in masked
    assert masked.count("\n") == text.count("\n")


@pytest.mark.parametrize("text", HARMLESS)
def test_what_is_no_credential(text):
    assert list(find_credentials(text)) == []


@given(st.lists(st.sampled_from([*TEXTS, *HARMLESS, *"\n\"':=\\ ", "token", "-----BEGIN PRIVATE KEY-----"])))
def test_masking_keeps_the_number_of_lines(pieces):
    text = "".join(pieces)
    assert mask_credentials(text).count("\n") == text.count("\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "code"),
    [(f"password = {WORD}\r\n", "credential-in-spec"), ("-----BEGIN PRIVATE KEY-----\r\nAAAA\r\n", "private-key")],
)
def test_in_a_file_as_windows_saves_it(project, encoding, text, code):
    project.write("a.txt", text.encode(encoding))
    project.spec("os: noble\nfiles: [{path: /etc/a, file: a.txt}]")
    assert [finding["code"] for finding in project.json("check")["findings"]] == [code]


def test_in_containerds_settings(project):
    registry = {"registry": {"configs": {"a.example.com": {"auth": {"username": "me", "password": WORD}}}}}
    config = {"plugins": {"io.containerd.grpc.v1.cri": registry}}
    assert "config.json" in only_warning(project, {"components": {"containerd": {"config": config}}})["hint"]


@pytest.mark.parametrize("url", [f"https://me:{WORD}@example.com/a", f"https://example.com/a?token={WORD}"])
def test_in_an_artifacts_url(project, url):
    only_warning(project, {"artifacts": {"cni": {"url": url, "sha256": "0a" * 32}}})


def test_a_refused_url_is_not_quoted(project):
    assert WORD not in project.run("check", "--set", f"artifacts.cni.url=ftp://me:{WORD * 9}@example.com").output


def test_in_an_add_on(project):
    project.write("a.yaml", f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  password: {WORD}\n")
    assert only_warning(project, {"addons": ["a.yaml"]})["line"] == 5


@pytest.mark.parametrize("data", ["{}", "{a: ''}", "{a: null}"])
def test_an_empty_secret_is_no_leak(project, data):
    project.write("a.yaml", f"apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\ndata: {data}\n")
    assert project.json("check", "--set", "addons=[a.yaml]")["findings"] == []
