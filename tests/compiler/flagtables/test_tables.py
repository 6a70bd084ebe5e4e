"""The tables that we ship, and how tables are stored."""

import pytest

from tests.compiler.flagtables.support import binary, minors
from trustygen.compiler.flagtables.catalog import Catalog, shipped_folder
from trustygen.compiler.flagtables.table import KUBERNETES_COMPONENTS, LOCKED_VALUES, dump_tables, load_tables
from trustygen.compiler.flagtables.values import TYPES
from trustygen.compiler.targets import NEWEST_MINOR
from trustygen.errors import InputError
from trustygen.lab.learn.probe_flags import refusals
from trustygen.lab.learn.probe_gates import gate_refusals, gate_stop

SHIPPED = Catalog(shipped_folder())


@pytest.mark.parametrize("component", KUBERNETES_COMPONENTS)
def test_every_minor_has_a_table(component):
    history = SHIPPED.history(component)
    assert [minor for _, minor in history] == [9, *range(15, NEWEST_MINOR + 1)]
    for table in history.values():
        assert table.source and table.gates
        assert set(table.flags.values()) <= set(TYPES)
        assert bool(table.plugins) == (component == "kube-apiserver")
        assert not table.unsure or not table.source.startswith("the binary")


def test_files_are_as_learn_writes_them():
    for path in shipped_folder().glob("*.json"):
        assert dump_tables(load_tables(path)) == path.read_bytes(), path.name


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ('{"format": 2}', "has format 2"),
        ("<<<<<<< HEAD", "no flag table"),
        ("[]", "no flag table"),
        ('{"format": 1, "version": "1.23", "gates": {}, "components": {"kubelet": {}}}', "it has no 'source'"),
    ],
)
def test_a_bad_file_is_refused(project, content, says):
    with pytest.raises(InputError, match=says):
        load_tables(project.write("1.23.json", content))


@pytest.mark.parametrize("minor", minors(oldest=9))
def test_a_sample_of_verdicts_equals_the_binarys(minor):
    component = KUBERNETES_COMPONENTS[minor % len(KUBERNETES_COMPONENTS)]
    real, table = binary(minor, component), SHIPPED.table(component, f"1.{minor}")
    version = real.ask("--version").split()[-1]
    if table.source != f"the binary of {version}":
        pytest.skip(f"the table is not from {version}")
    everything = sorted({name for other in SHIPPED.history(component).values() for name in other.flags})
    absent = [name for name in everything if name not in table.flags and "_" not in name][::40][:2]
    plain = {"string": "a", "bool": "true", "int32": "1", "int64": "1", "duration": "1s", "list": "a"}
    values = {name: plain[kind] for name, kind in table.flags.items() if kind in plain and kind != "string"}
    assert refusals(real, {**values, **dict.fromkeys(absent, "1")}) == dict.fromkeys(absent)

    if stop := gate_stop(real, table.flags):
        patch = int(version.split(".")[2].partition("-")[0])
        states = {name: state for name, state in table.gates.items() if table.since_patch.get(name, 0) <= patch}
        gates = {name: LOCKED_VALUES.get(state, False) for name, state in states.items()}
        locked = [name for name, state in states.items() if state in LOCKED_VALUES][:1]
        gates.update({name: not gates[name] for name in locked})
        assert gate_refusals(real, stop, gates) == {name: states[name] for name in locked}
