"""The counting behind `verify`. The boot tests run the whole of it."""

from hypothesis import given
from hypothesis import strategies as st

from trustygen.cluster.verify.inventory import ControllerCounter, summarize_node
from trustygen.cluster.verify.run import spread
from trustygen.cluster.verify.verification import ControllerSummary, percentile


class Lists(dict):
    def items(self, path):
        return self.get(path.rpartition("/")[2], [])


def thing(uid, owner=None, spec=None, status=None, **metadata):
    owners = [{"uid": owner, "controller": True}] if owner else []
    metadata |= {"uid": uid, "name": uid, "namespace": "web", "ownerReferences": owners}
    return {"metadata": metadata, "spec": {"nodeName": "n"} if spec is None else spec, "status": status or {}}


def test_a_deployments_pods_are_counted_by_state():
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    looping = {"phase": "Running", "containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
    api = Lists(
        deployments=[thing("shop", spec={"replicas": 5})],
        replicasets=[thing("rs", "shop", {"replicas": 5})],
        pods=[
            thing("a", "rs", status=ready),
            thing("b", "rs", status=looping),
            thing("c", "rs", spec={}),
            thing("d", "rs", status=ready, deletionTimestamp="now"),
            thing("e", "rs", status={"phase": "Failed"}),
            thing("unowned", status=ready),
            thing("vanishes", "rs", status=ready),
        ],
    )
    counter = ControllerCounter(api)
    assert counter.count()[0].running == 2
    api["pods"].pop()
    assert counter.count() == [ControllerSummary("Deployment", "web", "shop", 5, 1, 1, {"CrashLoopBackOff": 1}, 1, 2)]


def test_a_nodes_problems():
    conditions = [{"type": "Ready", "status": "False", "message": "no CNI"}, {"type": "DiskPressure", "status": "True"}]
    assert summarize_node(thing("n", status={"conditions": conditions})).problems == [
        "not Ready (no CNI)",
        "DiskPressure",
    ]
    assert not summarize_node(thing("new")).ready


@given(st.lists(st.integers(), min_size=1), st.sampled_from([50, 90, 99]))
def test_a_percentile_is_the_least_value_that_covers_its_share(values, rank):
    found = percentile(values, rank)
    assert sum(value < found for value in values) * 100 < rank * len(values)
    assert sum(value <= found for value in values) * 100 >= rank * len(values)


def test_a_sample_of_nodes_reaches_each_pool():
    names = [f"{pool}-{number}" for number in range(100) for pool in "abc"]
    assert {name[0] for name in spread(names, 3)} == set("abc")
    assert spread(["b", "a"], 20) == ["a", "b"]
