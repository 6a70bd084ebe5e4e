import time

from trustygen.agent.identity import issuing


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def changed(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def outcome(report):
    return report["status"], sorted({finding["code"] for finding in report["findings"]})


def write_server_certificate(secrets, folder):
    """apiserver.crt and apiserver.key, as a master issues them, for a server on loopback."""
    settings = {"API_NAMES": "kubernetes 127.0.0.1", "BALANCER_ADDRESS": "", "ETCD_NAMES": ""}
    profiles = {"apiserver": issuing.control_plane_profiles(settings)["apiserver"]}
    for name, content in issuing.issue(secrets.keyring, profiles, time.time(), 86400).items():
        (folder / name).write_bytes(content)
