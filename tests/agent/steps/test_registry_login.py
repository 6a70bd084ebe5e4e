"""The login that kubelet gets for Google's registries. tests/boot/registry.py has a real kubelet use it."""

import json
import subprocess

import pytest

from tests.compiler.plan.test_host import variables
from tests.output import released
from trustygen.agent.nodes.registry_login import write_login_file

CONFIG = "/etc/trustygen/credential-providers.json"
HOSTS = ["*.pkg.dev", "gcr.io", "*.gcr.io"]
GATES = {"KubeletCredentialProviders": True, "DisableKubeletCloudCredentialProviders": True}


def logins(box):
    return {host: {"username": "oauth2accesstoken", "password": box.machine.token} for host in HOSTS}


def ask_as_kubelet(box):
    (provider,) = json.loads(box.path(CONFIG).read_text())["providers"]
    request = {"kind": "CredentialProviderRequest", "apiVersion": provider["apiVersion"], "image": "gcr.io/a/b"}
    command = [box.path(f"/opt/trustygen/{provider['name']}")]
    return subprocess.run(command, input=json.dumps(request), env=box.environment, capture_output=True, text=True)


@pytest.mark.parametrize(("minor", "version"), [(23, "v1alpha1"), (26, "v1")])
def test_the_provider_answers_in_kubelets_version_for_googles_hosts_alone(box, minor, version):
    box.install("os=bookworm", f"kubernetes=1.{minor}")
    response = json.loads(ask_as_kubelet(box).stdout)
    assert (response["apiVersion"], response["auth"]) == (f"credentialprovider.kubelet.k8s.io/{version}", logins(box))


def test_a_machine_with_no_account_pulls_anonymously(box):
    box.install()
    box.machine.service_account = None
    assert json.loads(ask_as_kubelet(box).stdout)["auth"] == {}


def test_the_oldest_kubelet_gets_a_file_that_follows_the_token(box):
    box.install("kubernetes=1.17")
    for box.machine.token in ("ya29.first", "ya29.second"):
        assert box.call(write_login_file) == "done -"
        file = box.path("/var/lib/kubelet/.dockercfg")
        assert (json.loads(file.read_text()), file.stat().st_mode & 0o777) == (logins(box), 0o600)
    assert file.resolve().is_relative_to(box.path("/run").resolve())


def test_a_login_file_of_the_users_stays(box):
    box.install("kubernetes=1.17")
    box.put("/var/lib/kubelet/.dockercfg", b"{}")
    assert box.call(write_login_file) == "done -"
    assert box.path("/var/lib/kubelet/.dockercfg").read_text() == "{}"


@pytest.mark.parametrize(
    ("overrides", "has_provider", "gates"),
    [
        (["kubernetes=1.22"], False, None),
        (["kubernetes=1.23"], True, GATES),
        (["kubernetes=1.28"], True, {"DisableKubeletCloudCredentialProviders": True}),
        (["kubernetes=1.29"], True, None),
        (["kubernetes=1.23", "components.kubelet.flags={image-credential-provider-config: null}"], False, None),
    ],
)
def test_our_provider_takes_the_place_of_kubelets_own(project, overrides, has_provider, gates):
    files = released("node", "os=bookworm", *overrides)
    flags = [flag for flag in variables(files, "/etc/trustygen/kubelet.command") if "credential-provider" in flag]
    assert len(flags) == 2 * has_provider
    assert json.loads(files["/etc/kubernetes/kubelet.yaml"].content).get("featureGates") == gates
