"""Programs and scripts that were written against the release keep working."""

import inspect
import json
import re
from pathlib import Path

import pytest

import trustygen
from tests.cluster.fleet.cloud import SPEC
from tests.compat import interface
from tests.compiler.kubeenv.test_import import MASTER, NODE, kube_env
from trustygen.code_index import codes_of

# In this order, in one folder and one project.
COMMAND_LINES = (
    "init -c new.yaml",
    "init -c new.yaml",
    "import kube-env node.env master.env -c imported.yaml --secrets imported",
    "check",
    "check --set pools.web.sise=1",
    "check --no-such-option",
    "build",
    "build --role node -o changed --set components.kubelet.flags.max-pods=50",
    "diff dist changed",
    "render --role master",
    "render --role node -o pods",
    "explain",
    "explain pools.web.size",
    "explain unknown-flag",
    "secrets status",
    "secrets init",
    "secrets status",
    "export metadata --role master",
    "export gcloud",
    "export gcloud -o scripts",
    "export terraform",
    "stage --dry-run",
    "stage",
    "stage --from dist",
    "up",
    "up --dry-run",
    "up --yes",
    "status --timeline",
    "status --instance absent",
    "logs --server https://127.0.0.1:9 -o logs.tar.gz",
    "diff --set components.kube-scheduler.log_level=3",
    "secrets renew",
    "inject --role master --instance demo-master --dry-run",
    "inject --role master --instance demo-master --wait",
    "secrets scrub",
    "down --dry-run",
    "down --yes --delete-disk --delete-releases",
    "rehearse down",
)
USES_THE_LIBRARY = """
import json, pathlib, trustygen
build = trustygen.build("cluster.yaml", role="all", overrides=["components.kubelet.flags.max-pods=500"])
try:
    trustygen.build(pathlib.Path("cluster.yaml"), "typo.yaml")
except trustygen.InputError as caught:
    error = caught
finding = error.findings[0]
objects = {"Build": build, "Bundle": build.bundles[0], "Finding": finding, "Origin": finding.origin,
           "TrustygenError": error}
values = {f"{kind}.{field}": getattr(objects[kind], field) for kind, field in FIELDS}
result = {
    "types": {name: type(value).__name__ for name, value in values.items()},
    "classes": [isinstance(value, getattr(trustygen, kind)) for kind, value in objects.items()],
    "bundles": [[b.name, b.role, b.pool, sorted(b.metadata())] for b in build.bundles],
    "finding": [finding.severity, finding.code, finding.origin.file, finding.origin.line, finding.origin.column],
    "checked": [found.code for found in trustygen.check("cluster.yaml", "typo.yaml", overrides=())],
    "errors": [[kind.exit_status, issubclass(kind, trustygen.TrustygenError)] for kind in
               (trustygen.InputError, trustygen.OperationError, trustygen.MachineError, trustygen.DeadlineError)],
    "returned": [type(value).__name__ for value in (trustygen.write(build, folder="out"), trustygen.stage(build))],
    "written": sorted(str(path) for path in pathlib.Path("out").glob("*/*")),
}
"""


@pytest.fixture(scope="module")
def released(release):
    return json.loads(release.python(Path(interface.__file__).read_text()))


def test_every_function_takes_the_same_calls(released):
    assert set(released["names"]) <= set(trustygen.__all__)
    for name, parameters in released["functions"].items():
        now = interface.functions()[name]
        added = [parameter for parameter in now if parameter not in parameters]
        assert [parameter for parameter in now if parameter in parameters] == parameters
        for parameter in added:
            assert parameter[2] != repr(inspect.Parameter.empty)
            assert parameter[1] == "KEYWORD_ONLY" or now.index(parameter) >= len(parameters)


def test_a_program_that_reads_every_documented_field_gets_the_same(release, project, cloud):
    rows = re.findall(r"(?m)^\| `([A-Z]\w+)` \| ([^.|]*)", (release.source / "docs/python-api.md").read_text())
    fields = [(kind, field) for kind, listing in rows for field in re.findall(r"`(\w+)", listing)]
    assert len(fields) == 21
    program = f"FIELDS = {fields}\n{USES_THE_LIBRARY}"
    project.spec(SPEC)
    project.write("typo.yaml", "nmae: x")
    then = json.loads(release.python(f"{program}\nprint(json.dumps(result))"))
    exec(program, now := {})
    assert set(then.pop("written")) <= set(now["result"].pop("written"))
    assert now["result"] == then


def test_every_command_takes_the_same_options(released):
    commands = interface.commands()
    assert released["commands"].keys() <= commands.keys()
    for command, parameters in released["commands"].items():
        for name, then in parameters.items():
            now = commands[command].get(name)
            assert now, f"{command} has lost {name}"
            assert now["takes_value"] == then["takes_value"], (command, name)
            assert now["repeats"] >= then["repeats"], (command, name)
            assert not now["choices"] or set(now["choices"]) >= set(then["choices"] or [None]), (command, name)
        required = {name for name, now in commands[command].items() if now["required"]}
        assert required <= {name for name, then in parameters.items() if then["required"]}, command


def json_paths(value, path=""):
    """The path of every key, and again with its type unless it is null. All items of a list share a path."""
    yield path
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from json_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from json_paths(item, f"{path}[]")


def errors(report):
    return [finding["code"] for finding in report["findings"] if finding["severity"] == "error"]


def test_every_command_gives_the_same_status_errors_and_json_keys(release, project, new_cloud, monkeypatch):
    def start_in(name):
        files = {"cluster.yaml": SPEC, "node.env": kube_env(NODE), "master.env": kube_env(MASTER)}
        for file, text in files.items():
            project.write(f"{name}/{file}", text)
        monkeypatch.chdir(project.folder / name)
        return new_cloud()

    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    with start_in("then"):
        released = release.json(*COMMAND_LINES)
    with start_in("now"):
        current = [project.json(*line.split()) for line in COMMAND_LINES]

    lost = {}
    for line, then, now in zip(COMMAND_LINES, released, current, strict=True):
        assert (line, now["status"], errors(now)) == (line, then["status"], errors(then))
        if missing := set(json_paths(then)) - set(json_paths(now)):
            lost[line] = sorted(missing)
    assert lost == {}


def test_every_code_of_a_finding_is_still_known(release):
    codes = re.findall(r"(?m)^\| `([a-z0-9-]+)` \|", (release.source / "docs/codes.md").read_text())
    assert len(codes) > 100
    assert set(codes) - codes_of("trustygen").keys() == set()
