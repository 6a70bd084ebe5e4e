from hypothesis import given
from hypothesis import strategies as st

from trustygen.compiler.pipeline import build_cluster, load_cluster
from trustygen.compiler.plan.reservations import hard_thresholds
from trustygen.lab.rehearse.fitting import distribute, scaled_down, without_disk_thresholds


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


def test_on_a_crowded_disk_no_kubelet_watches_free_space_and_all_watch_memory(project):
    project.spec("pools: {web: {}, db: {components: {kubelet: {config: {evictionHard: {memory.available: 1Gi}}}}}}")
    cluster = without_disk_thresholds(load_cluster()[0])[0]
    thresholds = {plan.group.name: hard_thresholds(plan.daemons["kubelet"]) for plan in build_cluster(cluster).plans}
    disks = {"nodefs.available": "0%", "imagefs.available": "0%"}
    memory = {"master": "100Mi", "node-web": "100Mi", "node-db": "1Gi"}
    assert thresholds == {name: disks | {"memory.available": amount} for name, amount in memory.items()}
