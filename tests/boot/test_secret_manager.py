"""A running fleet moves to Secret Manager. The tests share it, and run in order."""

import base64
import json

import pytest

from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import DEFAULT, SPECS, both
from trustygen.lab.rehearse.rehearsal import compute_of

pytestmark = [pytest.mark.boot, pytest.mark.lengthy, pytest.mark.any_system]

# The status of a request for a secret, made with the machine's own account.
ASK = """
    token=$(curl -s -H 'Metadata-Flavor: Google' \\
      http://metadata.google.internal/computeMetadata/v1/instance/service-accounts/default/token | cut -d '"' -f 4)
    curl -s -o /dev/null -w '%{{http_code}}' -H "Authorization: Bearer $token" {url}/versions/latest:access
"""


@pytest.fixture(scope="module", params=both(DEFAULT))
def fleet(request, tmp_path_factory):
    files = [{"path": "/etc/login", "secret": "login", "roles": ["master"]}]
    spec = SPECS[request.param] | {"name": "demo", "pools": {"web": {"size": 1}}, "files": files}
    with BootedFleet.start(tmp_path_factory.mktemp("fleet"), spec) as fleet:
        yield fleet


def secrets_in_metadata(fleet):
    with fleet.sandbox.entered():
        compute = compute_of(fleet.sandbox)
        everything = json.dumps([compute.instances(), compute.list_all(compute.path("global", "instanceTemplates"))])
    return sorted(
        path.name
        for pattern in ("*.key", "join-token", "user.*")
        for path in fleet.sandbox.secrets.glob(pattern)
        if base64.b64encode(path.read_bytes()).decode() in everything
        or json.dumps(path.read_text())[1:-1] in everything
    )


def test_up_moves_it_over_and_leaves_no_secret_in_any_metadata(fleet):
    fleet.kubectl("create configmap kept")
    assert secrets_in_metadata(fleet) == ["join-token", "kube-proxy.key"]
    fleet.up(gce={"iam": "managed", "secrets": "secret-manager"})
    assert secrets_in_metadata(fleet) == []
    fleet.kubectl("get configmap kept")
    assert fleet.succeed("diff")["changed"] is False


def test_a_node_reads_its_own_secret_and_no_other(fleet):
    (node,) = fleet.nodes()
    own = fleet.sandbox.edit_metadata(node, {})["kube-secrets"].splitlines()[1].removeprefix("url ")
    urls = [own.removesuffix("node") + name for name in ("node", "master", "team")]
    assert [fleet.sh(node, ASK.format(url=url)) for url in urls] == ["200", "403", "403"]
    assert fleet.run(node, "test -e /etc/login || grep -q user.login /var/lib/trustygen/secrets").returncode == 1


def test_a_changed_secret_reaches_the_master_in_place(fleet):
    before = fleet.instances()
    (fleet.folder / "login").write_text("a new password")
    fleet.succeed("secrets", "add", "login", "login")
    fleet.up()
    assert (fleet.sh(fleet.master, "cat /etc/login"), fleet.instances()) == ("a new password", before)
    assert secrets_in_metadata(fleet) == []


def test_machines_reboot_while_the_service_is_down(fleet):
    with fleet.cloud_down(["secret-manager"]):
        fleet.reboot(*fleet.instances())
        fleet.wait(*fleet.instances())
        fleet.kubectl("get configmap kept")


def test_an_update_waits_for_the_service_and_says_so(fleet):
    (fleet.folder / "login").write_text("a third password")
    fleet.succeed("secrets", "add", "login", "login")
    fleet.sandbox.fail("secret-manager", "unavailable", machine=fleet.master, times=None)
    fleet.succeed("up", "--yes", "--no-wait")
    said = "waits: cannot fetch the secret demo-master"
    until(lambda: said in fleet.sh(fleet.master, "cat /run/trustygen/steps/* || true"))
    fleet.sandbox.heal("secret-manager")
    until(lambda: fleet.sh(fleet.master, "cat /etc/login") == "a third password", 180)
