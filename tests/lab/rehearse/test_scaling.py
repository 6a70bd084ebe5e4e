from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.pipeline import load_cluster
from trustygen.lab.rehearse.fitting import distribute, scaled_down


@given(st.dictionaries(st.sampled_from("abcde"), st.integers(0, 5000)), st.integers(0, 50))
def test_every_place_is_used_and_shared_evenly(wanted, limit):
    sizes = distribute(wanted, limit)
    assert sum(sizes.values()) == min(limit, sum(wanted.values()))
    assert all(size == wanted[name] or max(sizes.values()) - 1 <= size < wanted[name] for name, size in sizes.items())


def test_only_a_spec_that_is_too_large_changes(project):
    project.spec("pools: {web: {size: 40}, db: {size: 1}, batch: {size: auto}}")
    cluster = load_cluster((project.folder / "cluster.yaml",), ())[0]
    assert scaled_down(cluster, 43) == (cluster, ())
    smaller, (sentence,) = scaled_down(cluster, 5)
    assert {name: pool.size for name, pool in smaller.pools.items()} == {"web": 2, "db": 1, "batch": None}
    assert sentence.endswith("web has 2 of 40 nodes")
    assert scaled_down(smaller, 5) == (smaller, ())
