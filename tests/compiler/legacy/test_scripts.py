"""machine/legacy*.sh on a folder, for what the boot tests of 1.9 cannot reach."""

import base64
import json
import os
import subprocess

import pytest

from tests.output import released
from trustygen.data_folders import data_folder


@pytest.fixture
def run(project):
    files = released("node", "master.external=https://m", "kubernetes=1.5", "artifacts.kubernetes.path=" + __file__)
    project.write("etc/trustygen/cni.json", files["/etc/trustygen/cni.json"].content)

    def run_script(script, **settings):
        changed = "".join(f"{key}='{value}'\n" for key, value in settings.items())
        project.write("etc/trustygen/release.env", files["/etc/trustygen/release.env"].content + changed.encode())
        places = {"TRUSTYGEN_ROOT": str(project.folder), "SCRIPTS": str(data_folder("machine")), "STEP": "test"}
        command = ["sh", "-euc", f'. "$SCRIPTS/lib.sh"; load_overrides; {script}']
        return subprocess.run(command, env=os.environ | places, capture_output=True, text=True)

    project.write("etc/kubernetes/pki/ca.crt", "ca")
    return run_script


def user_in(path):
    assert path.stat().st_mode & 0o777 == 0o600
    return json.loads(path.read_text())["users"][0]["user"]


def test_imported_credentials_become_private_kubeconfigs(project, run):
    for name, content in {"kubelet.crt": "crt", "kubelet.key": "key", "kube-proxy-token": 'a"b\\c&'}.items():
        project.write(f"etc/kubernetes/pki/{name}", content)
    assert run("write_kubeconfigs").returncode == 0
    assert user_in(project.folder / "var/lib/kube-proxy/kubeconfig") == {"token": 'a"b\\c&'}
    assert base64.b64decode(user_in(project.folder / "var/lib/kubelet/kubeconfig")["client-key-data"]) == b"key"


def test_no_credentials_is_a_named_failure(run):
    assert "secrets-missing" in run("write_kubeconfigs").stderr


def test_an_old_master_knows_the_present_and_the_previous_token(project, run):
    project.write("etc/kubernetes/pki/join-token", "new.1")
    project.write("etc/kubernetes/pki/join-token.previous", "old.1")
    assert run("known_tokens", ROLE="master").stdout == "new.1,kubelet,kubelet\nold.1,kubelet,kubelet\n"


def test_a_kubelet_before_1_7_gets_a_single_cni_plugin(project, run):
    assert run('. "$SCRIPTS/network.sh"; POD_CIDR=10.64.1.0/24 MTU=1460; write_cni_config').returncode == 0
    config = json.loads((project.folder / "etc/cni/net.d/10-trustygen.conf").read_text())
    assert (config["type"], config["mtu"], config["ipam"]["subnet"]) == ("ptp", 1460, "10.64.1.0/24")
