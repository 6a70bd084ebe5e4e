"""Makes a real backup: the real components store the data, and the agent's code seals etcd's snapshot."""

import base64
import json

from trustygen.agent.backup import archive
from trustygen.cluster.backup.catalog import keys_of
from trustygen.lab.deep.stored.addons import wanted_by_plan
from trustygen.lab.deep.stored.trial import Trial
from trustygen.progress import SILENT

ID = "20260102T000000Z-0123abcd"


def make_backup(build, secrets, binaries, folder, fill):
    """Returns the path of the sealed backup. `fill` stores objects through the API that it is given."""
    trial = Trial(build, "a cluster", binaries, SILENT, may_fetch=False)
    with trial.running(encryption=secrets.files.get("encryption.json")) as plane:
        plane.write({file.path: (secrets.user[file.secret], file.mode) for file in trial.plan.secret_files})
        assert not (plane.start_etcd(trial.setup) or plane.start_api_server(trial.setup))
        trial.applier.store(wanted_by_plan(trial.plan))
        create(plane.api, "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        mirror = next(pod for pod in trial.plan.pods if pod.component == "kube-apiserver").document.data
        metadata = {**mirror["metadata"], "annotations": {"kubernetes.io/config.mirror": "hash"}}
        pod = {"metadata": metadata, "spec": {**mirror["spec"], "nodeName": trial.identity.name}}
        for _ in plane.polls(10):  # until the server has made its priority class
            if plane.api.request("/api/v1/namespaces/kube-system/pods", "POST", pod).ok:
                break
        fill(plane.api)
        plane.stop("kube-apiserver")
        assert plane.etcd.request("/v3/kv/compaction", "POST", {"revision": 1, "physical": True}).ok
        with (folder / "snapshot").open("wb") as snapshot:
            for line in plane.etcd.request("/v3/maintenance/snapshot", "POST", {}).text.splitlines():
                snapshot.write(base64.b64decode(json.loads(line)["result"]["blob"]))
    assert trial.notes.judged, trial.notes
    description = {
        "id": ID,
        "kubernetes": str(build.cluster.kubernetes),
        "etcd": trial.programs["etcd"].version.rpartition(".")[0],
        "encryption": secrets.encryption_fingerprint(build.cluster) or "",
    }
    archive.seal(keys_of(secrets), description, str(folder / "snapshot"), str(folder / "sealed"))
    (folder / "snapshot").unlink()
    return folder / "sealed"


def create(api, path, body):
    reply = api.request(path, "POST", body)
    assert reply.ok, reply.message
