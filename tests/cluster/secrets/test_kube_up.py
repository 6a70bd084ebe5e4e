"""`import kube-env` writes the spec and the credentials, or neither."""

from tests.cluster.secrets.support import contents, outcome
from tests.compiler.kubeenv.test_import import NODE, kube_env, pem


def test_another_clusters_credentials_replace_none_and_leave_no_spec(project, folder):
    assert project.run("import", "kube-env", project.write("first", kube_env(NODE))).exit_code == 0
    before = contents(folder)
    other = project.write("other", kube_env(NODE | {"CA_CERT": pem("other")}))
    status, codes = outcome(project.json("import", "kube-env", other, "-c", "other.yaml"))
    assert (status, "bad-imported-secret" in codes) == (1, True)
    assert contents(folder) == before
    assert not (project.folder / "other.yaml").exists()
