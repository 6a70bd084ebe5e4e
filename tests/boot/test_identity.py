"""With no option set, metadata opens nothing and only the cluster's machines get in. The tests run in order."""

import functools
import json
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.boot import keys
from tests.boot.cluster import trustygen_command, until
from tests.boot.faults import warning
from tests.boot.fleet import BootedFleet
from tests.boot.rotation import rotate
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.writer import writing
from trustygen.agent.clients.web import Unreachable, connect, tls_context
from trustygen.agent.identity import openssl, protocol
from trustygen.cluster.secrets.user import add_secret

pytestmark = [pytest.mark.boot, pytest.mark.any_system]

PASSWORD = b"correct-horse-battery-staple"


@pytest.fixture(scope="module", params=both(DEFAULT))
def fleet(request, tmp_path_factory):
    spec = SPECS[request.param] | {"name": "demo", "encrypt_secrets": True, "pools": {"web": {"size": 1}}}
    spec["master"] = {"backup": {"every": "1d"}}
    spec["files"] = [{"path": "/etc/login", "secret": "login", "roles": ["node"]}]
    with BootedFleet.empty(tmp_path_factory.mktemp("fleet"), spec) as fleet:
        add_secret(fleet.rehearsal.cluster, fleet.sandbox.secrets, "login", PASSWORD)
        yield fleet


def cut_short(fleet, has_come_far_enough):
    command = trustygen_command("rehearse", "run", "--", "up", "--yes", module="tests.boot.command_line")
    with subprocess.Popen(command, cwd=fleet.folder, stdin=subprocess.DEVNULL) as process:
        until(lambda: has_come_far_enough() or process.poll() is not None, 300)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_no_step_of_an_up_that_is_cut_short_leaves_a_key(fleet):
    cut_short(fleet, lambda: fleet.master in fleet.instances())
    cut_short(fleet, lambda: "trustygen-sealed" in fleet.sandbox.edit_metadata(fleet.master, {}))
    fleet.up()
    values = fleet.sandbox.published()
    assert [value for value in values if value.startswith("trustygen-sealed ")]
    assert keys.secrets_in("\n".join(values), fleet.sandbox.secrets) == []
    for machine in fleet.instances():
        fleet.wait_for_cloud_init(machine)
        files = fleet.sh(machine, "find /var/lib/cloud /run/cloud-init /var/log/cloud-init* -type f -exec cat {} +")
        assert keys.secrets_in(files, fleet.sandbox.secrets) == []
    assert "ca.key" in keys.secrets_in(fleet.sh(fleet.master, "cat /mnt/master-pd/secrets"), fleet.sandbox.secrets)


def test_a_node_has_its_own_credentials_and_its_pools_secret_and_the_api_verifies_it(fleet):
    (node,) = fleet.nodes()
    assert fleet.sh(node, "cat /etc/login") == PASSWORD.decode()
    held = fleet.sh(node, "cat /var/lib/trustygen/secrets /var/lib/trustygen/issued")
    assert keys.secrets_in(held, fleet.sandbox.secrets) == ["any key", "user.login"]
    assert f"system:node:{node}" in fleet.sh(node, "openssl x509 -noout -subject -in /etc/kubernetes/pki/kubelet.crt")
    assert fleet.sh(fleet.master, "pgrep -f 'kube-apiserver.*kubelet-certificate-authority='")
    until(lambda: fleet.run(fleet.master, f"kubectl -n kube-system logs kube-proxy-{node}").stdout)


@functools.cache
def signing_request():
    return openssl.new_request()[1].decode()


def ask(fleet, instance, **options):
    with fleet.sandbox.entered():
        return ask_with(tls_context(str(fleet.sandbox.secrets / "ca.crt")), fleet, instance, **options)


def ask_with(context, fleet, instance, *, age=0, spoil=lambda token: token, **claimed):
    """The master's answer to a request from here, with the token of `instance`; and that token."""
    address = str(fleet.rehearsal.cluster.masters[0].address)
    with connect(address, protocol.PORT, context, 20, 20) as connection:
        request = {"name": instance["name"], "address": connection.getsockname()[0], "enrolment": ""} | claimed
        request |= dict.fromkeys(("kubelet", "kube-proxy"), signing_request())
        audience = protocol.audience(protocol.receive(connection, 1000)["nonce"], request)
        token = fleet.sandbox.identity_token(instance, audience, age)
        protocol.send(connection, request=request, token=spoil(token))
        return protocol.receive(connection, 1 << 20), token


def test_each_request_that_is_not_a_members_own_is_refused_and_named(fleet):
    (node,) = fleet.nodes()
    member = {"like": node, "name": "demo-pool-web-zzzz"}
    granted, token = ask(fleet, member)
    assert "user.login" in granted["files"]

    def altered(token):
        header, _, signature = token.split(".")
        return ".".join([header, ask(fleet, member | {"name": "demo-pool-web-yyyy"})[1].split(".")[1], signature])

    attempts = {
        "another project": lambda: ask(fleet, member | {"project": "other-project"}),
        "none of this cluster's pools": lambda: ask(fleet, member | {"name": "other-pool-web-zzzz"}),
        "is not that of the pool": lambda: ask(fleet, member | {"service_account": "a@other.iam.gserviceaccount.com"}),
        "has expired": lambda: ask(fleet, member, age=4000),
        "has been altered": lambda: ask(fleet, member, spoil=altered),
        "is replayed": lambda: ask(fleet, member, spoil=lambda _: token),
        "another machine's name": lambda: ask(fleet, member, name=node),
        "another machine's address": lambda: ask(fleet, member, address=fleet.sandbox.look(node).address),
        "its Node is Ready": lambda: ask(fleet, {"like": node, "name": node}),
    }
    for reason, attempt in attempts.items():
        answer, _ = attempt()
        assert reason in answer.get("refused", "") and "files" not in answer, (reason, answer)
    for reason in attempts:
        warning(fleet, fleet.master, "machine-refused", reason)
    assert json.dumps(fleet.attempt("status")["findings"]).count("machine-refused") > 0


@pytest.mark.lengthy
def test_a_thousand_nodes_at_once_are_all_admitted_while_the_api_serves(fleet):
    (node,) = fleet.nodes()
    context = tls_context(str(fleet.sandbox.secrets / "ca.crt"))

    def join(number):
        """Like a node, it comes again if the master is too busy to answer."""
        for _ in range(100):
            with suppress(Unreachable, OSError):
                return ask_with(context, fleet, {"like": node, "name": f"demo-pool-web-x{number:03}"})[0]
            time.sleep(2)
        return {}

    with writing(fleet, "joins"), fleet.sandbox.entered(), ThreadPoolExecutor(1000) as pool:
        answers = list(pool.map(join, range(1000)))
    assert [answer for answer in answers if "files" not in answer] == []
    assert "restarted" not in dict(fleet.status(fleet.master).report.warnings)


@pytest.mark.lengthy
def test_a_deleted_node_and_a_repaired_machine_come_back(fleet):
    ((node, old_id),) = fleet.nodes().items()
    fleet.kubectl(f"delete node {node}")
    until(lambda: fleet.run(fleet.master, f"kubectl wait --for condition=Ready node/{node}").returncode == 0)
    assert fleet.trustygen("rehearse", "destroy", node).returncode == 0
    until(lambda: fleet.nodes().get(node, old_id) != old_id)
    fleet.wait(node)


def test_a_lost_folder_comes_back_from_the_master(fleet, tmp_path):
    folder = fleet.sandbox.secrets
    shutil.move(folder, lost := tmp_path / "lost")
    assert fleet.succeed("secrets", "pull")["outcome"] == "created"
    for path in lost.iterdir():
        assert path.name.startswith("admin.") or path.read_bytes() == (folder / path.name).read_bytes(), path.name
    assert keys.secrets_in("\n".join(fleet.sandbox.published()), folder) == []
    assert fleet.succeed("diff")["changed"] is False


def test_after_a_rotation_nothing_old_opens_anything_and_an_old_backup_still_restores(fleet, tmp_path):
    rotate(fleet, tmp_path)
