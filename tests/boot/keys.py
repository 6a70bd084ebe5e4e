"""What the tests of identity and of rotation share: a search for keys, a pod that calls the API, and knocking."""

import base64
import json
import re
import socket
import ssl
from contextlib import contextmanager, suppress

import requests

from tests.boot.cluster import until
from trustygen.compiler.downloads import image_for

# It reads its token and the CA once, as the worst of clients do, and logs the status of each call.
_CALLER = """
    folder=/var/run/secrets/kubernetes.io/serviceaccount
    token=$(cat $folder/token) && cp $folder/ca.crt /host/tmp/caller-$HOSTNAME.crt
    trap exit TERM
    while sleep 1; do
      chroot /host curl -s -m 3 -o /dev/null -w '%{http_code}\\n' --cacert /tmp/caller-$HOSTNAME.crt \\
        -H "Authorization: Bearer $token" https://$KUBERNETES_SERVICE_HOST/api
    done
"""


def secrets_in(text, folder):
    """The names of the folder's keys and secrets that a text holds, as they are or in base64, and `any key`."""
    decoded = [text.encode()]
    for word in re.findall(r"[A-Za-z0-9+/]{16,}=*", text.replace("\\n", "\n")):
        with suppress(ValueError):
            decoded.append(base64.b64decode(word))
    everything = b"\n".join(decoded)
    paths = [path for pattern in ("*.key", "user.*", "encryption.json", "join-token") for path in folder.glob(pattern)]
    found = {path.name for path in paths if max(path.read_bytes().split(), key=len) in everything}
    return sorted(found | ({"any key"} if b"PRIVATE KEY-----\n" in everything else set()))


def start_callers(fleet):
    """A pod on every machine, masters too."""
    container = {
        "name": "caller",
        "image": image_for("busybox", fleet.rehearsal.cluster.kubernetes),
        "command": ["sh", "-c", _CALLER],
        "volumeMounts": [{"name": "host", "mountPath": "/host"}],
    }
    pod = {
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    }
    labels = {"app": "caller"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "caller"}, "spec": spec}
    fleet.kubectl("create -f -", stdin=json.dumps(daemons))
    assert_callers_are_served(fleet)


def assert_callers_are_served(fleet):
    """Each is answered now, and none has been refused."""

    def logs():
        pods = fleet.kubectl("get pods -l app=caller --field-selector status.phase=Running -o name").split()
        return [fleet.run(fleet.master, f"kubectl logs {pod}").stdout.split() for pod in pods]

    def served():
        found = logs()
        return len(found) == len(fleet.instances()) and all(log[-2:] == ["200", "200"] for log in found) and found

    try:
        assert not [log for log in until(served) if "401" in log]
    except AssertionError:
        print(logs(), *(fleet.sh(name, "grep -c BEGIN /tmp/caller-*.crt") for name in fleet.instances()))
        raise


@contextmanager
def session_with(fleet, **options):
    with fleet.sandbox.entered(), requests.Session() as session:
        session.trust_env, session.verify = False, str(fleet.sandbox.secrets / "ca.crt")
        session.cert = options.get("certificate")
        session.headers.update({"Authorization": f"Bearer {options['token']}"} if "token" in options else {})
        yield session


def status_of(fleet, url, **credentials):
    """The HTTP status that a server of the present CA gives these credentials."""
    with session_with(fleet, **credentials) as session:
        return session.get(url, timeout=10).status_code


def etcd_takes(fleet, master, certificate, key):
    """Whether etcd answers a client with this certificate and key, given as text."""
    script = "cd /run && cat >client.pem && curl -fsk --cert ./client.pem https://127.0.0.1:2379/version"
    return fleet.run(master, script, stdin=certificate + key).returncode == 0


def served_certificate(fleet, address, port):
    with fleet.sandbox.entered(), socket.create_connection((address, port), 5) as plain:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with context.wrap_socket(plain) as connection:
            return connection.getpeercert(binary_form=True)
