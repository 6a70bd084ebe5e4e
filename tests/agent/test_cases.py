"""Runs cases/ on the agent as a release carries it, under this Python and under Trusty's, which has no pytest."""

import datetime
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

import trustygen
from trustygen.cluster.secrets.rotation import advance, begin_rotation
from trustygen.cluster.secrets.store import init_secrets
from trustygen.compiler.pipeline import load_cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the agent needs Linux")

CASES = Path(__file__).parent / "cases"
USERS_POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: {containers: [{name: a, image: a:1}]}\n"
JOBS = "jobs=[{name: warm, kind: task, run: [sh, -c, 'echo warm >>$TRUSTYGEN_ROOT/calls'], before: kubelet},"
JOBS += " {name: ship, kind: service, run: [sleep, '1000']}]"
# By name: the role, and what is set.
RELEASES = {
    "master": ("master",),
    "master-pods": ("master", "pods=[agent.yaml, big.yaml]"),
    "master-1.33": ("master", "kubernetes=1.33"),
    "master-digest": (
        "master",
        "kubernetes=1.33",
        "components.etcd.image=registry.k8s.io/etcd:v3.5.32@sha256:" + "a" * 64,
    ),
    "master-untagged": ("master", "kubernetes=1.33", "components.etcd.image=registry.k8s.io/etcd@sha256:" + "a" * 64),
    "master-encrypted": ("master", "encrypt_secrets=true"),
    "master-backup": ("master", "master.backup.keep=2"),
    "node": ("node",),
    "node-changed": ("node", "components.kubelet.log_level=4", "files=[{path: /etc/hosts, content: ours}]"),
    "node-broken": ("node", "components.kubelet.log_level=5", "files=[{path: /etc/broken, content: x}]"),
    "node-docker": ("node", "runtime=docker", "kubernetes=1.23"),
    "node-jobs": ("node", JOBS),
    "node-secret": ("node", "files=[{path: /etc/login, secret: login}]"),
}


def write_certificates(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kube-apiserver")])
    for file, days in (("soon.crt", 5), ("apiserver.crt", 90)):
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now, now + datetime.timedelta(days))
        (folder / file).write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))


def write_secrets(folder):
    """A master's secrets, new and then in each phase of a rotation."""
    cluster = load_cluster([folder / "cluster.yaml"], ["encrypt_secrets=true"])[0]
    secrets = init_secrets(cluster, folder / "secrets").secrets
    for phase in ("new", "trust", "issue", "renew", "retire"):
        (folder / f"secrets-{phase}").write_text(secrets.value_for(cluster, cluster.masters[0]))
        secrets = begin_rotation(cluster, secrets.folder) if phase == "new" else advance(cluster, secrets)


def unpack(archive, folder):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in (member for member in tar if member.isfile()):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(tar.extractfile(member).read())


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    (folder / "cluster.yaml").write_text("os: bookworm\n")
    for name in ("agent", "big"):
        (folder / f"{name}.yaml").write_text(USERS_POD % name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, (role, *overrides) in RELEASES.items():
            (bundle,) = trustygen.build("cluster.yaml", role=role, overrides=overrides).bundles
            unpack(bundle.release, folder / name)
    unpack((folder / "node/files/opt/trustygen/agent.tar").read_bytes(), folder)
    write_certificates(folder)
    write_secrets(folder)
    return folder


@pytest.fixture(params=["this", "3.4"])
def python(request):
    path = sys.executable if request.param == "this" else os.environ.get("TRUSTYGEN_TEST_OLD_PYTHON")
    return path or pytest.skip("TRUSTYGEN_TEST_OLD_PYTHON names no Python 3.4")


@pytest.mark.parametrize("case", sorted(path.stem for path in CASES.glob("case_*.py")))
def test_case(built, python, case):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (built, CASES))), "BUILT": str(built)}
    environment["PATH"] = f"{Path(python).parent}{os.pathsep}{environment['PATH']}"  # 3.4 comes with openssl 1.0
    command = [python, "-B", "-m", "unittest", case]
    done = subprocess.run(command, cwd=built, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Ran 0 tests" not in done.stderr
