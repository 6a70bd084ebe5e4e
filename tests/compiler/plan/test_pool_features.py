"""What a pool's own version, sizes and features make of its plan."""

import pytest

from trustygen.compiler.pipeline import build_spec


@pytest.mark.parametrize(
    ("system", "hook"),
    [
        ("trusty", "/etc/init/kube-spot-shutdown.conf"),
        ("noble", "/etc/systemd/system/kubelet.service.d/spot-shutdown.conf"),
    ],
)
def test_only_the_pool_that_asks_carries_a_feature(project, system, hook):
    project.spec(f"os: {system}\npools: {{a: {{}}, b: {{spot: true, local_ssds: 1, machine_type: n2-standard-2}}}}")
    _, plain, own = ({file.path for file in bundle.files} for bundle in build_spec([], []).bundles)
    assert own - plain == {hook}


@pytest.mark.parametrize(
    ("pool", "code"),
    [
        ('kubernetes: "1.35"', "unsupported-version"),
        ('kubernetes: "1.30"', "unsupported-version"),
        ("size: 1, min_size: 2", "conflicting-keys"),
        ("size: auto, min_size: 3, max_size: 2", "conflicting-keys"),
        ("instance: {labels: {Team: a}}", "bad-value"),
        ("instance: {tags: [a_b]}", "bad-value"),
        ("accelerators: {nvidia-l4: 0}", "bad-value"),
        ("zones: [us-central1]", "bad-value"),
    ],
)
def test_a_mistake_is_refused_at_its_line(project, pool, code):
    project.spec(f'os: noble\nkubernetes: "1.34"\npools:\n  a: {{{pool}}}')
    assert [(finding["code"], finding["line"]) for finding in project.json("check")["findings"]] == [(code, 4)]


def test_a_pool_trails_the_master_with_its_own_download(project):
    project.spec('os: noble\nkubernetes: "1.34"\npools: {a: {kubernetes: "1.31"}}')
    master, node = build_spec([], []).bundles
    assert (master.kubernetes[:5], node.kubernetes[:5]) == ("v1.34", "v1.31")
    assert f"/{node.kubernetes}/" in node.artifacts[0].urls[0]
