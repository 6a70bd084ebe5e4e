"""Zones and Compute Engine's own features, through `up`, `diff`, `down` and the exports."""

import json
import shlex
from collections import Counter
from pathlib import Path

import yaml

from tests.cluster.fleet.cloud import SPEC, outcome
from trustygen.cluster.gce.compute import metadata_of

AWKWARD = 'a,b=c ~0: ${x} "it\'s" $(date)\n'
ZONES = "--set=gce.zones=[us-central1-a, us-central1-b, us-central1-c]"
INSTANCE = {"labels": {"team": "web"}, "tags": ["http"], "metadata": {"enable-oslogin": "TRUE", "1-note": AWKWARD}}
SHARED = {"boot_disk_type": "pd-ssd", "scopes": ["compute-ro"], "secure_boot": True, "instance": INSTANCE}
GPU = {
    **SHARED,
    "size": 2,
    "zones": ["us-central1-a", "us-central1-c"],
    "machine_type": "n1-standard-4",
    "spot": True,
    "local_ssds": 2,
    "accelerators": {"nvidia-tesla-t4": 1},
    "kubernetes": "1.32",
    "taints": ["gpu:NoSchedule"],
}
EVERY_KEY = {"master": SHARED, "pools": {"gpu": GPU}}


def layer(project, settings):
    project.write("layer.yaml", json.dumps(settings))
    return "-c", "cluster.yaml", "-c", "layer.yaml"


def zones(cloud, pool="web"):
    return Counter(machine.zone[-1] for machine in cloud.nodes(pool))


def test_a_pool_spreads_over_zones_and_leaves_them_again(demo, running):
    assert outcome(demo.json("up", "--yes", ZONES)) == (0,)
    assert zones(running) == {"a": 1, "b": 1, "c": 1}
    assert sorted(running.resources("instanceGroupManagers")) == ["demo-pool-web", "demo-pool-web-a", "demo-pool-web-c"]
    assert [kind for kind, _ in running.events] == ["boot", "boot", "drain", "drain"]
    assert demo.json("diff", ZONES)["changed"] is False
    status = demo.json("status", ZONES)
    assert (status["status"], len(status["machines"])) == (0, 4)

    running.events.clear()
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert (zones(running), list(running.resources("instanceGroupManagers"))) == ({"b": 3}, ["demo-pool-web"])
    assert [kind for kind, _ in running.events] == ["boot", "boot", "drain", "drain"]


def test_down_finds_groups_in_zones_that_the_spec_no_longer_names(demo, cloud):
    assert outcome(demo.json("up", "--yes", ZONES)) == (0,)
    assert outcome(demo.json("down", "--yes", "--delete-disk")) == (0,)
    assert (cloud.resource_names(), list(cloud.machines)) == ([], [])


def test_five_thousand_nodes_take_a_few_groups(demo, cloud):
    demo.spec(SPEC.replace("size: 3", "size: 5000") + "network: {nodes: 10.0.0.0/16, pods: 10.128.0.0/10}")
    changes = demo.json("up", "--dry-run", ZONES)["resources"]
    sizes = {item["name"]: item["details"][0].split()[0] for item in changes if item["kind"] == "instanceGroupManagers"}
    assert {name.removeprefix("demo-pool-web"): int(size.replace(",", "")) for name, size in sizes.items()} == {
        **dict.fromkeys(("", "-a", "-c"), 1000),
        "-a2": 667,
        "-b2": 667,
        "-c2": 666,
    }
    assert len([item for item in changes if item["kind"] not in ("serviceAccounts", "bucketGrants")]) < 20


def test_every_key_reaches_the_machines_and_can_be_taken_back(demo, cloud):
    spec = layer(demo, EVERY_KEY)
    assert outcome(demo.json("up", "--yes", *spec)) == (0,)
    node = cloud.nodes("gpu")[0]
    fields = cloud.compute.instances.fields[node.name]
    assert (fields["scheduling"]["provisioningModel"], len(fields["disks"])) == ("SPOT", 3)
    assert fields["guestAccelerators"] == [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}]
    kube_env = yaml.safe_load(node.metadata["kube-env"])
    assert kube_env["KUBERNETES_VERSION"].startswith("v1.32.")
    assert kube_env["AUTOSCALER_ENV_VARS"] == (
        "os=linux;os_distribution=ubuntu;arch=amd64"
        ";node_labels=trustygen.io/pool=gpu,trustygen.io/role=node,trustygen.io/spot=true"
        ";node_taints=gpu=:NoSchedule"
        ";kube_reserved=cpu=90m,memory=1126Mi;evictionHard=memory.available=100Mi,nodefs.available=10%"
    )
    for machine in (node, cloud.master):
        fields = cloud.compute.instances.fields[machine.name]
        assert (fields["labels"]["team"], fields["tags"]["items"][1:]) == ("web", ["http"])
        assert fields["shieldedInstanceConfig"] == {"enableSecureBoot": True}
        assert machine.metadata["1-note"] == AWKWARD
        assert "https://www.googleapis.com/auth/compute.readonly" in machine.scopes
    assert demo.json("diff", *spec)["changed"] is False

    master = cloud.master
    master.metadata["by-hand"] = "stays"
    spec = layer(demo, EVERY_KEY | {"master": SHARED | {"instance": {}}})
    assert outcome(demo.json("up", "--yes", *spec)) == (0,)
    assert cloud.master is master
    assert "team" not in cloud.compute.instances.fields[master.name]["labels"]
    assert master.metadata.keys() & {"1-note", "enable-oslogin", "trustygen-declared", "by-hand"} == {"by-hand"}
    assert demo.json("diff", *spec)["changed"] is False

    changes = demo.json("diff", *spec, "--set=master.secure_boot=false", "--set=master.boot_disk_type=pd-balanced")
    assert [(item["action"], item["details"]) for item in changes["resources"]] == [
        ("replace", ["Secure Boot: on -> off", "boot disk type: pd-ssd -> pd-balanced"])
    ]


def test_the_gcloud_script_has_every_key_and_keeps_metadata_whole(demo):
    script = demo.run("export", "gcloud", *layer(demo, EVERY_KEY)).stdout
    words = shlex.split(script.replace("\\\n", ""), comments=True)
    assert words.count("--local-ssd=interface=NVME") == words.count("--shielded-secure-boot") == 2
    assert {"--provisioning-model=SPOT", "--accelerator=type=nvidia-tesla-t4,count=1"} <= set(words)
    assert {"--zone=us-central1-a", "--zone=us-central1-c", "--boot-disk-type=pd-ssd"} <= set(words)
    _, delimiter, entries = next(word for word in words if word.startswith("--metadata=")).split("^", 2)
    assert dict(entry.split("=", 1) for entry in entries.split(delimiter)) == INSTANCE["metadata"]


def test_the_preflight_knows_each_pools_image_account_gpus_and_quota(demo, cloud):
    image = "projects/local-project/global/images/old"
    cloud.compute.store.images[image] = 10
    cloud.compute.store.images_without_uefi.add(image)
    cloud.compute.zones_without_gpus.add("us-central1-c")
    cloud.compute.store.quotas["NVIDIA_T4_GPUS"] = 1
    pool = GPU | {"spot": False, "image": image, "service_account": "gpu@local-project.iam.gserviceaccount.com"}
    report = demo.json("up", "--yes", *layer(demo, {"pools": {"gpu": pool}}))
    messages = "\n".join(finding["message"] for finding in report["findings"])
    for expected in ("UEFI_COMPATIBLE", "us-central1-c has no nvidia-tesla-t4", "2 more NVIDIA_T4_GPUS", "gpu@local"):
        assert expected in messages
    assert (report["status"], cloud.compute.writes) == (1, [])


def test_an_autoscaler_gets_its_groups_and_a_cloud_controller_its_settings(demo, running):
    demo.write(
        "groups.yaml",
        """
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: groups, namespace: kube-system}
        data: {nodes: "{{ pillar.trustygen.autoscaled_groups | join(' ') }}"}
        """,
    )
    pool = {"size": "auto", "min_size": 3, "max_size": 9, "zones": ["us-central1-a", "us-central1-b"]}
    spec = layer(demo, {"cloud_provider": "external", "addons": ["groups.yaml"], "pools": {"batch": pool}})
    assert outcome(demo.json("up", "--yes", *spec)) == (0,)
    assert zones(running, "batch") == {"a": 2, "b": 1}
    assert "https://www.googleapis.com/auth/compute" in running.master.scopes
    user_data = running.master.metadata["user-data"]
    link = "https://www.googleapis.com/compute/v1/projects/local-project/zones/us-central1"
    assert f"2:5:{link}-a/instanceGroups/demo-pool-batch-a 1:4:{link}-b/instanceGroups/demo-pool-batch" in user_data
    assert "subnetwork-name = demo-nodes" in user_data
    for template in running.resources("instanceTemplates").values():
        of_nodes = metadata_of(template["properties"])["user-data"]
        assert "--cloud-provider=external" in of_nodes and "CLOUD_PROVIDER=external" in of_nodes

    assert outcome(demo.json("up", "--yes", *spec, "--set=pools.batch.min_size=4")) == (0,)
    assert outcome(demo.json("up", "--yes", *spec, "--set=pools.batch.min_size=1")) == (0,)
    assert zones(running, "batch") == {"a": 2, "b": 2}


def test_each_group_has_an_address_of_its_own_in_terraform(demo):
    demo.run("export", "terraform", "-o", "tf", ZONES)
    text = Path("tf/main.tf").read_text()
    for label in ("pool_web", "pool_web_a", "pool_web_c"):
        assert text.count(f'resource "google_compute_instance_group_manager" "{label}"') == 1
