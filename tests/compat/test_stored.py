"""What users stored with either release opens whole."""

import re
import shutil
from itertools import product
from pathlib import Path

import pytest
import yaml

import trustygen
from tests.cluster.fleet.cloud import SPEC, outcome
from tests.compat.release import COMMITS, LAST
from tests.compiler.kubeenv.test_import import MASTER, NODE, kube_env
from trustygen.cluster.secrets.value import parse_value
from trustygen.code_index import codes_of

SPECS = {
    "trusty": ("examples/trusty", "cluster.yaml"),
    "pools": ("examples/pools", "cluster.yaml"),
    "layered": ("examples/layered", "cluster.yaml", "production.yaml"),
    "customised": ("tests/golden/noble-customised", "cluster.yaml"),
    "oldest": ("tests/golden/trusty-oldest", "cluster.yaml"),
}
LATER_SPECS = {name: (f"examples/{name}", "cluster.yaml") for name in ("production", "cloud-addons")}
OWN_SECRETS = SPEC + "encrypt_secrets: true\nfiles: [{path: /etc/login, secret: login}]\n"


def contents(folder):
    return {str(path): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def exported(folder):
    return parse_value(Path(folder, "kube-secrets").read_text())


def keeps_all_but_certificates(then, now):
    """Masters now issue the certificates that a folder used to hold."""
    issued = ("apiserver", "etcd-server", "front-proxy-client", "kube-", "addon-manager", "admin")
    lasting = {name: content for name, content in exported(then).items() if not name.startswith(issued)}
    return "ca.key" in lasting and lasting.items() <= exported(now).items()


def machine_files(folder):
    """The manifests and the user's files of each group."""
    return {
        (path.parent.name, file["path"])
        for path in Path(folder).glob("*/cloud-config.yaml")
        for file in yaml.load(path.read_bytes(), yaml.CSafeLoader)["write_files"]
        if not re.match(r"/(opt|etc|var/lib)/trustygen/|.*/(bootstrap.kubeconfig|00-join.yaml)$", file["path"])
    }


@pytest.mark.parametrize(
    ("release", "name"), [*product(COMMITS, SPECS), *product([LAST], LATER_SPECS)], indirect=["release"]
)
def test_its_specs_build_with_every_file_and_no_new_finding(release, project, name):
    folder, *layers = (SPECS | LATER_SPECS)[name]
    shutil.copytree(release.source / folder, project.folder, dirs_exist_ok=True)
    options = [f"--config={layer}" for layer in layers]
    (then,) = release.run(" ".join(["build", "-o", "then", *options]))
    assert outcome(project.json("build", "-o", "now", *options)) == outcome(then)
    assert set() < machine_files("then") <= machine_files("now")


def test_the_spec_that_init_wrote_builds(release, project):
    release.run("init --set name=demo --set os=noble")
    assert outcome(project.json("check", "--strict")) == (0,)


def test_every_key_of_the_spec_is_still_known(release, project):
    keys = re.findall(r"(?m)^\| `([a-z][\w.-]*)` \|", (release.source / "docs/spec.md").read_text())
    assert len(keys) > 50

    def is_known(key):
        """NAME is a name of the user's, or any component."""
        return any(project.run("explain", key.replace("NAME", name)).exit_code == 0 for name in ("own", "kubelet"))

    assert [key for key in keys if not is_known(key)] == []


def test_every_code_that_a_spec_may_waive_is_still_known(release):
    sections = (release.source / "docs/codes.md").read_text().split("\n## ")
    (of_builds,) = (section for section in sections if section.startswith("While building"))
    codes = re.findall(r"(?m)^\| `([a-z0-9-]+)` \|", of_builds)
    assert len(codes) > 50
    assert set(codes) - codes_of("trustygen").keys() == set()


def test_its_import_of_a_kube_env_keeps_its_credentials(release, project):
    project.write("node.env", kube_env(NODE))
    project.write("master.env", kube_env(MASTER))
    bucket = "--set=gce.bucket=gs://bucket"
    release.run("import kube-env node.env master.env", f"export metadata --role node -o then {bucket}")
    assert project.json("export", "metadata", "--role=node", "-o", "now", bucket)["status"] == 0
    assert Path("now/kube-secrets").read_bytes() == Path("then/kube-secrets").read_bytes()


def test_its_folder_with_the_users_secrets_and_an_encryption_key_opens(last_release, project):
    project.spec(OWN_SECRETS)
    project.write("login", b"\x00hunter2\n")
    last_release.run("secrets init", "secrets add login login", "export metadata --role master -o then")
    before = contents("secrets")
    report = project.json("secrets", "status", "--strict")
    assert (outcome(report), report["user_secrets"], report["encryption_key"]) == ((0,), ["login"], True)
    assert outcome(project.json("secrets", "init")) == (0,)
    assert contents("secrets") == before
    assert outcome(project.json("export", "metadata", "--role=master", "-o", "now")) == (0,)
    assert keeps_all_but_certificates("then", "now")


def test_its_secrets_open_and_nothing_is_reissued(release, project):
    project.spec(SPEC)
    release.run("secrets init", "secrets renew", "export metadata --role master -o then")
    before = contents("secrets") | {"fingerprint": Path("demo.ca-fingerprint").read_bytes()}
    assert outcome(project.json("secrets", "status", "--strict")) == (0,)
    assert outcome(project.json("secrets", "init")) == (0,)
    assert contents("secrets") | {"fingerprint": Path("demo.ca-fingerprint").read_bytes()} == before

    assert outcome(project.json("export", "metadata", "--role", "master", "-o", "now")) == (0,)
    assert keeps_all_but_certificates("then", "now")
    assert outcome(project.json("secrets", "renew")) == (0,)
    assert Path("demo.ca-fingerprint").read_bytes() == before["fingerprint"]


def test_its_dist_is_compared_staged_and_built_over(release, project, cloud):
    project.spec(SPEC)
    release.run("build", "stage")
    staged = dict(cloud.bucket.objects)
    assert project.json("diff", "dist", "dist")["changed"] is False
    assert project.json("diff", "dist")["changed"] is True
    assert project.json("stage", "--from", "dist")["changed"] is False

    cloud.bucket.objects.clear()
    assert outcome(project.json("stage", "--from", "dist")) == (0,)
    assert cloud.bucket.objects.keys() == staged.keys()

    assert outcome(project.json("build")) == (0,)
    assert project.json("diff", "dist")["changed"] is False
    assert len(trustygen.stage(trustygen.build())) == 2
    assert cloud.bucket.objects.keys() > staged.keys()
