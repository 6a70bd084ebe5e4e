import json
import os
from ipaddress import IPv4Address, IPv4Network

import pytest

from trustygen.errors import InputError, OperationError
from trustygen.findings import Code
from trustygen.lab.rehearse import control, router, state
from trustygen.lab.rehearse.sandbox import end_sandbox, find_sandbox
from trustygen.lab.rehearse.settings import Settings

SETTINGS = Settings(
    folder="/project",
    cluster="demo",
    init="systemd",
    rootfs="/rootfs",
    binaries=None,
    pool="default",
    jobs=[],
    nodes="10.0.0.0/29",
    pods="10.64.0.0/23",
    pod_prefix=24,
    master_address="10.0.0.2",
    gateway="10.0.0.1",
    metadata_address="192.0.2.254",
    storage_address="192.0.2.80",
)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_folder_has_one_rehearsal_at_a_time(tmp_path):
    lock = state.claim(tmp_path)
    with pytest.raises(InputError, match="already has a rehearsal"):
        state.claim(tmp_path)
    os.close(lock)
    os.close(state.claim(tmp_path))


def test_a_sweep_removes_the_dead_and_spares_the_living(tmp_path):
    living = state.claim(tmp_path / "living")
    os.close(state.claim(tmp_path / "dead"))
    state.sweep()
    assert not state.state_folder(tmp_path / "dead").exists()
    assert state.is_alive(state.state_folder(tmp_path / "living"))
    os.close(living)


def test_settings_are_read_back_unless_they_are_newer(tmp_path):
    SETTINGS.write(tmp_path)
    assert Settings.read(tmp_path) == SETTINGS
    (tmp_path / "settings.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(InputError, match="newer trustygen"):
        Settings.read(tmp_path)


@pytest.mark.parametrize("stored", [{"format": 1}, {"format": 2}, {"format": 3, "version": "0.0.1"}, {"format": 4}])
def test_a_rehearsal_of_another_version_is_refused_and_can_be_ended(tmp_path, stored):
    lock, folder = state.claim(tmp_path), state.state_folder(tmp_path)
    (folder / "settings.json").write_text(json.dumps(stored))
    control.serve(folder, {"end": lambda: os.close(lock)})
    with pytest.raises(InputError) as raised:
        find_sandbox(tmp_path)
    assert raised.value.findings[0].code == ("newer-format" if stored["format"] == 4 else "rehearsal-other-version")
    assert end_sandbox(tmp_path)
    assert not folder.exists()


def test_calls_carry_results_and_errors_however_long_the_path(tmp_path):
    def refuse():
        raise InputError(Code("refused", "", "").error("no", hint="try later"))

    folder = tmp_path / ("long" * 40)
    folder.mkdir()
    with pytest.raises(OperationError, match="has ended"):
        control.call(folder, "double", number=1)
    control.serve(folder, {"double": lambda number: 2 * number, "refuse": refuse})
    assert control.call(folder, "double", number=21) == 42
    with pytest.raises(InputError) as raised:
        control.call(folder, "refuse")
    assert (raised.value.findings[0].code, raised.value.findings[0].hint) == ("refused", "try later")


def test_machines_get_addresses_and_ranges_that_are_free():
    assert router.free_address(SETTINGS, ["10.0.0.3"]) == "10.0.0.4"
    assert router.free_pod_range(SETTINGS, ["10.64.0.0/24"]) == "10.64.1.0/24"
    with pytest.raises(InputError, match="no pod range"):
        router.free_pod_range(SETTINGS, ["10.64.0.0/24", "10.64.1.0/24"])


def test_the_servers_keep_out_of_the_clusters_ranges_and_off_link_local():
    pods = IPv4Network("192.0.0.0/16")
    for address in map(IPv4Address, router.server_addresses([pods])):
        assert address not in pods
        assert not address.is_link_local
