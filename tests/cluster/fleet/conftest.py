import contextlib
import shutil

import pytest

from tests.cluster.fleet.cloud import SPEC, Cloud
from trustygen.cluster.fleet import access, waiting
from trustygen.cluster.secrets.store import init_secrets
from trustygen.cluster.status import wait
from trustygen.compiler.pipeline import load_cluster


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("trustygen.waiting.PAUSE_SCALE", 0.002)
    monkeypatch.setattr(waiting, "SECRETS_GRACE_SECONDS", 0)
    monkeypatch.setattr(wait, "READINESS_GRACE_SECONDS", 0)


@pytest.fixture(scope="session")
def made_secrets(tmp_path_factory):
    """A folder with the spec and its secrets, made once."""
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "cluster.yaml").write_text(SPEC)
    init_secrets(load_cluster([folder / "cluster.yaml"])[0], folder / "secrets")
    return folder


@pytest.fixture
def demo(project, made_secrets):
    shutil.copytree(made_secrets, project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture
def new_cloud(monkeypatch):
    """Starts an empty project, at which the commands then aim. Drains are only recorded: test_drain.py does them."""

    @contextlib.contextmanager
    def start():
        cloud = Cloud()

        class Recorder:
            def __init__(self, *arguments):
                pass

            def ready_nodes(self, pool):
                return {m.name for m in cloud.nodes(pool) if "state ready" in m.guest_attributes["trustygen/report"]}

            def bare_pods(self, nodes):
                return []

            def cordoned(self, instances):
                return contextlib.nullcontext()

            def drain(self, instances):
                cloud.events += [("drain", name) for name in instances]
                cloud.retiring |= instances

            def delete_retired_nodes(self, instance_id, among=None):
                cloud.retiring = {name: old for name, old in cloud.retiring.items() if instance_id(name) == old}
                assert not cloud.retiring.keys() & set(among or ()), "their instances are still there"

            finish = delete_retired_nodes

            def reinstate(self, name):
                del cloud.retiring[name]

            def delete_nodes(self, names):
                cloud.events += [("delete-node", name) for name in names]

            def delete_orphaned_nodes(self, is_gone):
                cloud.events += [("forget", name) for name in cloud.seen("boot") if is_gone(name)]

        monkeypatch.setattr(access, "Drainer", Recorder)
        with cloud.storage, cloud.compute, cloud.secret_manager:
            monkeypatch.setenv("TRUSTYGEN_SECRET_MANAGER_ENDPOINT", cloud.secret_manager.url)
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", cloud.storage.url)
            monkeypatch.setenv("TRUSTYGEN_COMPUTE_ENDPOINT", cloud.compute.url)
            yield cloud

    return start


@pytest.fixture
def cloud(new_cloud):
    with new_cloud() as cloud:
        yield cloud


@pytest.fixture
def running(demo, cloud):
    """The cloud after a first `up`, with its records cleared."""
    assert demo.run("up", "--yes").exit_code == 0
    cloud.events.clear()
    cloud.compute.writes.clear()
    return cloud
