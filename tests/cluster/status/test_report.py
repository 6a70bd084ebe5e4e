"""Reports are untrusted text."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cluster.status.reports import BOOT, NEXT_BOOT, report_text
from trustygen.agent.base.redact import redact
from trustygen.cluster.status.display import overview, timeline
from trustygen.cluster.status.machine import has_booted_since, interpret, report_on_console
from trustygen.cluster.status.report import parse_report
from trustygen.errors import MachineError

SECRET = "s3cr3ts3cr3ts3cr"
LEAKS = [
    f"joining with abc123.{SECRET} now",
    f"Authorization: Bearer {SECRET}",
    f'{{"access_token":"ya29.{SECRET}"}}',
    f"jwt eyJhbGciOi.eyJzdWIi.{SECRET}",
    f"--password={SECRET} --v=2",
    f'err="{{\\"secret\\": \\"{SECRET}\\"}}"',
    f"    client-key-data: {SECRET}",
    f"KUBELET_TOKEN: 'two {SECRET}'",
    f"ca.key LS0tLS1CRUdJT{SECRET}",
    f"join-token {SECRET}",
    f"https://user:{SECRET}@mirror/file",
    f"https://bucket/x?X-Goog-Signature={SECRET}&a=b",
    f"-----BEGIN RSA PRIVATE KEY-----\\n{SECRET}\\n",
    f"log {SECRET * 4}",
    f"+ agent --api-key {SECRET} --v=2",
    f"+ docker login -u me -p {SECRET} example.com",
    f"mysqldump -h db -p{SECRET} shop",
    f"sshpass -p 'two {SECRET}' ssh host",
    f'["mongosh", "-p", "{SECRET}"]',
    f"curl -fs -u me:{SECRET} https://example.com",
]
HARMLESS = [
    f"its digest is {'ab12' * 16}",
    "failed to get token: connection refused",
    "--service-account-key-file=/etc/kubernetes/pki/sa.pub",
    "https://10.0.0.10:6443/api/v1/nodes",
    "mkdir -p /var/lib/mysql && docker run -p 80:80 web",
    "docker login --password-stdin example.com; mkdir -p /a",
]
WORDS = ["state", "ready", "failed", "step", "pod", "container", "log", "refusal", "warning", "time", "-", "1", "nan"]
LINES = st.lists(st.sampled_from(WORDS) | st.text(max_size=8), max_size=7).map(" ".join)


@pytest.mark.parametrize("line", LEAKS)
def test_the_reader_redacts(line):
    assert SECRET not in redact(line)


def test_the_reader_redacts_a_whole_key_and_keeps_the_rest():
    text = f"a\n-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\nb"
    assert redact(text) == "a\n-----BEGIN PRIVATE KEY-----[redacted]-----END PRIVATE KEY-----\nb"
    assert [redact(line) for line in HARMLESS] == HARMLESS


@given(st.lists(LINES, max_size=12))
def test_any_lines_are_shown_safely(lines):
    with contextlib.suppress(MachineError):
        report = parse_report(report_text("failed kubelet odd \x1b[2Jtext", *lines))
        status = interpret("m", report, "r1", report.time)
        shown = [*overview([status]), *timeline(report), *(finding.message for finding in status.findings())]
        assert all(line.isprintable() and line.isascii() for line in shown)
        assert status.code == "step-failed"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trustygen-report 2\nanything", "upgrade trustygen"),
        (report_text()[:-5], "cut short"),
        ("", "cut short"),
        (report_text("happy"), "lacks its state"),
    ],
)
def test_what_is_not_a_report_is_refused(text, words):
    with pytest.raises(MachineError, match=words):
        parse_report(text)


def test_the_last_whole_report_on_a_console_counts():
    def on_console(text):
        return "".join(f"trustygen| {line}\r\n[ 1.0] kernel noise\r\n" for line in text.splitlines())

    console = on_console(report_text("booting - -") + report_text("ready gate -") + report_text("failed x y")[:60])
    assert report_on_console(console).state == "ready"
    assert report_on_console("nothing") is None


@pytest.mark.parametrize(
    ("after", "expected"),
    [("login:", False), ("[0.0] Linux version 4.4", True), (f"trustygen {NEXT_BOOT}: booting", True)],
)
def test_a_later_boot_shows_on_the_console(after, expected):
    assert has_booted_since(f"Linux version 4.4\ntrustygen {BOOT}: ready\n{after}", BOOT) is expected
