"""Short ways to read a spec in a test."""

from trustygen.compiler.spec.load import read_spec


def read(project, text, *overrides):
    project.spec(text)
    return read_spec([], overrides)


def clean(project, text, *overrides):
    cluster, findings = read(project, text, *overrides)
    assert findings == []
    return cluster


def only_finding(project, text, *overrides):
    (finding,) = read(project, text, *overrides)[1]
    return finding


def said(finding):
    return f"{finding.message} {finding.hint or ''}"
