"""A rotation of all keys under a writer and pods that call the API, and what must hold afterwards."""

import base64
import shutil

from tests.boot import keys
from tests.boot.cluster import until
from tests.boot.writer import writing
from tests.cluster.fleet.cloud import codes

_TOKEN_SECRET = """
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {name: stored-token, annotations: {kubernetes.io/service-account.name: default}}
"""
_CLIENT_CAS = "-n kube-system get configmap extension-apiserver-authentication -o jsonpath={.data.client-ca-file}"


def stored_token(fleet):
    return base64.b64decode(fleet.kubectl("get secret stored-token -o jsonpath={.data.token}")).decode()


def rotate(fleet, tmp_path):
    fleet.kubectl("create secret generic kept --from-literal word=before")
    fleet.kubectl("create -f -", stdin=_TOKEN_SECRET)
    keys.start_callers(fleet)
    token, old = until(lambda: stored_token(fleet)), shutil.copytree(fleet.sandbox.secrets, tmp_path / "old")
    etcd_client = [fleet.sh(fleet.master, f"cat /etc/kubernetes/pki/apiserver-etcd-client.{x}") for x in ("crt", "key")]
    etcd_client = [text + "\n" for text in etcd_client]
    admin, api = (str(old / "admin.crt"), str(old / "admin.key")), fleet.rehearsal.cluster.api_server

    def opened():
        """What the old credentials open."""
        kubelets = [f"https://{fleet.sandbox.look(name).address}:10250/pods" for name in fleet.instances()]
        statuses = {url: keys.status_of(fleet, url, certificate=admin) for url in (f"{api}/api", *kubelets)}
        statuses["token"] = keys.status_of(fleet, f"{api}/api", token=token)
        found = [name for name, status in statuses.items() if status == 200]
        return found + ["etcd"] * keys.etcd_takes(fleet, fleet.master, *etcd_client)

    def assert_all_is_new():
        assert opened() == []
        assert keys.status_of(fleet, f"{api}/api", token=stored_token(fleet)) == 200
        assert fleet.kubectl("get secret kept -o jsonpath={.data.word}") == base64.b64encode(b"before").decode()
        present = (fleet.sandbox.secrets / "ca.crt").read_text().split()
        until(lambda: fleet.run(fleet.master, f"kubectl {_CLIENT_CAS}").stdout.split() == present, what="one client CA")

    assert len(opened()) == 3 + len(fleet.instances())
    fleet.succeed("backup", "now")
    backup = max(entry["id"] for entry in fleet.succeed("backup", "list")["backups"])

    with writing(fleet, "rotation"):
        assert fleet.succeed("secrets", "rotate")["rotation"] == "trust"
        fleet.up()
    assert fleet.succeed("secrets", "status")["rotation"] is None
    keys.assert_callers_are_served(fleet)
    assert_all_is_new()
    assert fleet.succeed("diff")["changed"] is False

    until(
        lambda: max(entry["id"] for entry in fleet.succeed("backup", "list")["backups"]) > backup, what="a new backup"
    )
    shutil.move(fleet.sandbox.secrets, tmp_path / "new")
    shutil.copytree(old, fleet.sandbox.secrets)
    assert codes(fleet.attempt("up", "--yes")) == ["wrong-secrets"]
    shutil.rmtree(fleet.sandbox.secrets)
    shutil.move(tmp_path / "new", fleet.sandbox.secrets)

    fleet.succeed("backup", "restore", backup, "--yes", "--timeout", "420")
    until(lambda: stored_token(fleet) not in ("", token), what="a new token in the restored Secret")
    assert_all_is_new()
