"""What each machine is given of the folder. tests/agent/cases/case_identity.py has the certificates."""

import base64

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trustygen.agent.base.keyring import format_secrets
from trustygen.cluster.secrets.value import FILE_NAME, parse_value
from trustygen.compiler.plan.identity import api_names
from trustygen.errors import InputError


def test_the_api_has_each_of_its_names_and_no_other(cluster):
    addresses = [str(cluster.master.address), str(cluster.network.api_service), "127.0.0.1", "203.0.113.7"]
    services = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"]
    assert api_names(cluster) == sorted([*addresses, *services, "localhost", "demo-master", "api.example.com"])


def test_a_master_gets_the_whole_folder_and_a_node_no_key(cluster, secrets):
    node, master = (parse_value(secrets.value_for(cluster, group)) for group in reversed(cluster.groups))
    assert set(node) == {"ca.crt", "version"}
    assert set(master) == {*secrets.files, "revisions"}
    assert master["sa.key"].startswith(b"-----BEGIN RSA ")


def test_the_kubeconfig_stands_alone(secrets, cluster):
    assert secrets.kubeconfig_path.read_text() == secrets.kubeconfig()
    config = yaml.safe_load(secrets.kubeconfig())
    assert config["clusters"][0]["cluster"]["server"] == cluster.api_server
    assert base64.b64decode(config["users"][0]["user"]["client-key-data"]) == secrets.admin["admin.key"]


@given(st.dictionaries(st.from_regex(FILE_NAME, fullmatch=True), st.binary(), max_size=4))
def test_any_files_survive_the_metadata_value(files):
    assert parse_value(format_secrets(files)) == files


def test_a_value_that_is_foreign_or_newer():
    for text in ("", "other", "trustygen-secrets 1\n../name AAAA\n", "trustygen-secrets 1\nname \N{SNOWMAN}\n"):
        assert parse_value(text) is None
    with pytest.raises(InputError, match="format 2"):
        parse_value("trustygen-secrets 2\n")
