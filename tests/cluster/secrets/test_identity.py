import base64
from datetime import timedelta

import pytest
import yaml
from cryptography.x509 import ExtendedKeyUsage
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from trustygen.cluster.secrets import pki


@pytest.fixture
def made(project):
    project.spec("name: demo\n")
    project.run("secrets", "init")
    return project


def test_a_colleague_gets_a_key_of_their_own_for_eight_hours(made):
    before = {path: path.read_bytes() for path in (made.folder / "secrets").iterdir()}
    config = yaml.safe_load(made.run("kubeconfig", "--user", "zoë: #1", "--group", "dev", "--group", "ops").stdout)
    credentials = {key: base64.b64decode(value) for key, value in config["users"][0]["user"].items()}
    certificate = pki.load_certificate(credentials["client-certificate-data"])
    certificate.verify_directly_issued_by(pki.load_certificate(before[made.folder / "secrets/ca.crt"]))
    assert certificate.public_key() == pki.load_key(credentials["client-key-data"]).public_key()
    assert [(part.oid, part.value) for part in certificate.subject] == [
        (NameOID.ORGANIZATION_NAME, "dev"),
        (NameOID.ORGANIZATION_NAME, "ops"),
        (NameOID.COMMON_NAME, "zoë: #1"),
    ]
    usages = certificate.extensions.get_extension_for_class(ExtendedKeyUsage).value
    assert list(usages) == [ExtendedKeyUsageOID.CLIENT_AUTH]
    assert timedelta(hours=7) < certificate.not_valid_after_utc - pki.now() <= timedelta(hours=8)
    assert config["clusters"] == yaml.safe_load(before[made.folder / "secrets/admin.kubeconfig"])["clusters"]
    assert {path: path.read_bytes() for path in (made.folder / "secrets").iterdir()} == before


def test_a_tunnel_is_verified_by_a_name_that_the_certificate_has(made):
    report = made.json("kubeconfig", "--user", "a", "--group", "system:masters", "--server", "https://localhost:1")
    entry = yaml.safe_load(report["kubeconfig"])["clusters"][0]["cluster"]
    assert (entry["server"], entry["tls-server-name"]) == ("https://localhost:1", "kubernetes")
    assert [finding["code"] for finding in report["findings"]] == ["unrestricted-identity"]


def test_bad_names_and_lifetimes_are_refused(made):
    names = ["--user=", "--user=system:node:a", "--user=a\nb", "--user=" + "é" * 33, "--group=system:nodes"]
    for option in (*names, "--user=\udcff", "--valid=0m", "--valid=30d1m", "--valid=999999d"):
        report = made.json("kubeconfig", "--user=a", option)
        assert (report["status"], report["findings"][0]["code"]) == (1, "bad-identity"), option
    assert made.run("kubeconfig", "--user=a", "--valid=8").exit_code == 2
