"""Real machines for the tests marked `boot`. Run them as root: `pytest -m boot`."""

import os
from contextlib import ExitStack

import pytest

from tests.boot.cluster import BootedCluster, skip_unless_host_can

# Those that take CI longest. Begun last, they would leave one of its two workers idle.
LONGEST = ("test_faults_running", "test_acceptance", "test_identity", "test_virtual", "test_upgrade", "test_released")


def pytest_configure(config):
    config.addinivalue_line("markers", "any_system: neither the init system nor the runtime matters to it")
    config.addinivalue_line("markers", "second_system: the second parameter of systems.both")


def pytest_collection_modifyitems(config, items):
    """A test that any system serves runs on one, unless TRUSTYGEN_TEST_BOTH_SYSTEMS is set. Long files go first."""
    if not os.environ.get("TRUSTYGEN_TEST_BOTH_SYSTEMS"):
        repeats = [item for item in items if {"any_system", "second_system"} <= {m.name for m in item.iter_markers()}]
        config.hook.pytest_deselected(items=repeats)
        items[:] = [item for item in items if item not in repeats]
    items.sort(key=lambda item: not (item.get_closest_marker("boot") and item.path.stem in LONGEST))


def _starter(tmp_path_factory):
    with ExitStack() as stack:

        def start(spec="os: bookworm", *, files=None, machines=("master", "node"), wait=True, pool=None, **options):
            """Build `spec` in a new folder with `files` beside it, stage it, and boot `machines`.

            With `machines=()` nothing boots yet: set faults, then call `boot`. `options` are those of `prepare`,
            such as `virtual=["node"]`.
            """
            cluster = stack.enter_context(
                BootedCluster.open(tmp_path_factory.mktemp("rehearsal"), spec, files, pool, **options)
            )
            for machine in machines:
                cluster.boot(machine)
            if wait and machines:
                cluster.wait(*machines)
            return cluster

        skip_unless_host_can()
        yield start


@pytest.fixture
def rehearse(tmp_path_factory):
    """Starts rehearsals, which end with the test."""
    yield from _starter(tmp_path_factory)


@pytest.fixture(scope="module")
def rehearse_for_module(tmp_path_factory):
    """The same, for a module's own fixture: several tests can share one boot."""
    yield from _starter(tmp_path_factory)
