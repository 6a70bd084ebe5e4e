"""One secrets folder does not found clusters in two projects."""

from tests.cluster.backup.test_commands import backed  # noqa: F401 (a fixture)
from tests.cluster.fleet.cloud import PROJECT, outcome


def test_a_folder_that_served_in_another_project_founds_no_cluster(demo, cloud):
    demo.write("secrets/projects", "production\n")
    assert (outcome(demo.json("up", "--yes")), cloud.compute.writes) == ((1, "shared-secrets"), [])
    cloud.add("demo-master")
    demo.run("stage")
    inject = ("inject", "--role=master", "--instance=demo-master")
    assert (outcome(demo.json(*inject)), cloud.compute.writes) == ((1, "shared-secrets"), [])
    (demo.folder / "secrets/projects").unlink()
    assert outcome(demo.json(*inject)) == (0,)
    assert (demo.folder / "secrets/projects").read_text() == f"{PROJECT}\n"


def test_a_cluster_that_exists_or_is_restored_may_have_it(demo, backed):  # noqa: F811
    record = demo.folder / "secrets/projects"
    assert record.read_text() == f"{PROJECT}\n"
    record.write_text("production\n")
    assert (outcome(demo.json("up", "--yes")), record.read_text().split()) == ((0,), ["production", PROJECT])
    demo.run("down", "--yes", "--delete-disk")
    record.write_text("production\n")
    assert outcome(demo.json("backup", "restore", "latest", "--yes")) == (0,)
