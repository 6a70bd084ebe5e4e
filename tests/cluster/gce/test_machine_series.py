import json

import pytest

from trustygen.compiler.checks.machine_series import boot_disk_type, data_disk_type, has_accelerators
from trustygen.compiler.machine_types import machine_size, nearest_machine_type
from trustygen.data_folders import data_folder
from trustygen.lab.localcloud.compute import hardware


@pytest.mark.parametrize(
    ("name", "cpus", "gib"), [("c4-standard-2", 2, 7), ("c4-highmem-2", 2, 15), ("n2-highmem-128", 128, 864)]
)
def test_sizes_that_do_not_follow_their_series(name, cpus, gib):
    assert machine_size(name) == (cpus, gib * 2**30)


def test_a_size_that_a_series_lacks_is_not_guessed():
    assert machine_size("e2-standard-3") == (3, None)
    assert nearest_machine_type("e2-standard-3").startswith("e2-standard-")


def test_the_stand_in_takes_what_is_chosen_for_each_listed_type():
    listed = json.loads((data_folder("schemas") / "machine_types.json").read_bytes())["cpus_and_gib"]
    for name in (name for name in listed if not name.startswith(("ct", "tpu", "a4x", "c4n", "m4n"))):
        hardware.check_disk_type(name, boot_disk_type(name))
        hardware.check_disk_type(name, data_disk_type(name))
        hardware.check_scheduling(name, {"onHostMaintenance": "TERMINATE"} if has_accelerators(name) else {})
