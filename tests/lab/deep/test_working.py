"""Add-ons that the API server accepts: which of them then run, and which only look as if they would not."""

import json

import pytest

from tests.lab.deep.real import MINORS, assert_as_marked, deep

pytestmark = pytest.mark.usefixtures("binaries")
EACH_MINOR = pytest.mark.parametrize(
    "minor", [pytest.param(minor, marks=() if minor == "1.34" else pytest.mark.lengthy) for minor in MINORS]
)
RBAC = "rbac.authorization.k8s.io"
VERSIONS = {
    **dict.fromkeys(("Deployment", "DaemonSet", "StatefulSet"), "apps/v1"),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRoleBinding"), f"{RBAC}/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    "PodDisruptionBudget": "policy/v1",
    "HorizontalPodAutoscaler": "autoscaling/v1",
    **dict.fromkeys(("StorageClass", "CSIDriver"), "storage.k8s.io/v1"),
    "Ingress": "networking.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Certificate": "example.com/v1",
}
OFTEN = "@every 1s"  # so that each CronJob falls due during the check
BETA_IN_1_17 = ("CronJob", "CSIDriver", "PodDisruptionBudget")


class Addon:
    """Writes each object on a line of its own, with the finding that is expected there."""

    def __init__(self, minor):
        self.minor, self.lines = minor, []

    def add(self, kind, name, mark="", labels=None, **fields):
        namespace, _, name = name.rpartition("/")
        version = "admissionregistration.k8s.io/v1" if "ting" in kind else VERSIONS.get(kind, "v1")
        version += "beta1" * (self.minor == "1.17" and kind in BETA_IN_1_17)
        metadata = {"name": name, "labels": labels or {}, **({"namespace": namespace} if namespace else {})}
        text = json.dumps({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})
        self.lines += ["---", f"{text}  # {mark}" if mark else text]

    def run(self, name, mark="", kind="Deployment", container=None, more=None, **pod):
        labels = {"app": name.rpartition("/")[2]}
        pod["containers"] = [{"name": "main", "image": "example.com/main:1", **(container or {})}]
        spec = {"template": {"metadata": {"labels": labels}, "spec": pod}, **(more or {})}
        if kind.endswith("Job"):
            pod["restartPolicy"] = "Never"
            spec = {"schedule": OFTEN, "jobTemplate": {"spec": spec}} if kind == "CronJob" else spec
        else:
            spec |= {"selector": {"matchLabels": labels}, **({"serviceName": "a"} if kind == "StatefulSet" else {})}
        self.add(kind, name, mark, spec=spec)

    def service(self, name, app, mark="", **port):
        self.add("Service", name, mark, spec={"selector": {"app": app}, "ports": [{"port": 443, **port}]})

    def budget(self, name, app, mark="", **limit):
        self.add("PodDisruptionBudget", name, mark, spec={"selector": {"matchLabels": {"app": app}}, **limit})

    def grant(self, name, role, account, mark="", kind="RoleBinding"):
        (namespace, account), (role_kind, role) = account.split("/"), role.split("/")
        subjects = [{"kind": "ServiceAccount", "name": account, "namespace": namespace}]
        self.add(kind, name, mark, roleRef={"apiGroup": RBAC, "kind": role_kind, "name": role}, subjects=subjects)

    def webhook(self, name, server, resources, mark="", kind="Validating", **fields):
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}
        hook = {"name": f"{name}.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1", "v1beta1"]}
        hook |= {"clientConfig": {"service": {"namespace": server, "name": server}}, "rules": [rule], **fields}
        self.add(f"{kind}WebhookConfiguration", name, mark, webhooks=[hook])

    def server(self, name):
        self.add("Namespace", name, labels={"name": name})
        self.service(f"{name}/{name}", name)
        self.run(f"{name}/{name}")

    def check(self, project, spec=""):
        """Every mark has its finding, and there is no other. Returns what was not judged."""
        system = "trusty" if self.minor <= "1.23" else "noble"
        project.spec(f'os: {system}\nkubernetes: "{self.minor}"\naddons: [{{file: a.yaml, template: false}}]\n{spec}')
        project.write("a.yaml", "\n".join(self.lines))
        report = deep(project)
        assert_as_marked(project, report)
        marks = sum(line.count("  # ") for line in (*self.lines, spec))
        assert len(report["findings"]) == marks, "\n".join(finding["message"] for finding in report["findings"])
        return [item["subject"] for item in report["deep"]["not_judged"] if "webhooks" not in item["subject"]]


def asking(**requests):
    return {"resources": {"requests": requests}}


def claims(storage_class):
    spec = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"], **asking(storage="1Gi")}
    return {"replicas": 2, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": spec}]}


def mounting(secret, **fields):
    return [{"name": "secret", "secret": {"secretName": secret, **fields}}]


def apart(app):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


POOLS = """
gce: {zone: us-central1-a}
pools:
  web: {machine_type: e2-standard-2, size: 2}
  big: {machine_type: e2-standard-16, size: auto, min_size: 0, max_size: 3, taints: ["big=yes:NoSchedule"]}
"""
ON_BIG = {"tolerations": [{"key": "big", "operator": "Exists"}]}


@EACH_MINOR
def test_what_never_runs_is_reported(project, minor):
    addon = Addon(minor)
    addon.run("large", "warning: fits on no machine: Insufficient memory", container=asking(memory="9Gi"))
    # It would fit, but for kube-proxy.
    addon.run("agent", "warning: does not fit on the pool web: Insufficient cpu", "DaemonSet", asking(cpu="1900m"))
    addon.run("picky", "warning: fits on no machine", nodeSelector={"trustygen.io/pool": "big"})
    addon.run("spread", "warning: only 2 of its 3 pods", more={"replicas": 3}, affinity=apart("spread"))
    addon.run("nightly", "warning: Insufficient cpu", "CronJob", asking(cpu="4"))
    gpu = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
    addon.run("train", "warning: Insufficient nvidia.com/gpu", "Job", gpu, **ON_BIG)
    addon.run("store", "warning: the StorageClass fast", "StatefulSet", more=claims("fast"))
    addon.run("archive", kind="StatefulSet", more=claims("slow"))
    addon.add("StorageClass", "slow", "warning: the provisioner disks.example.com", provisioner="disks.example.com")

    addon.add("ServiceAccount", "lost")
    addon.run(
        "kube-public/lost", "warning: ServiceAccount lost in the namespace kube-public", serviceAccountName="lost"
    )
    addon.run("urgent", "warning: the PriorityClass high", priorityClassName="high")
    addon.add("Namespace", "rationed")
    addon.run("rationed/vague", "error: must specify")
    addon.run("rationed/many", "warning: only 2 of its 3", container=asking(memory="100Mi"), more={"replicas": 3})
    addon.add("ResourceQuota", "rationed/ration", spec={"hard": {"requests.memory": "250Mi"}})

    addon.run("secretive", "warning: the Secret login", volumes=mounting("login"))
    addon.add("ConfigMap", "settings", data={"colour": "red"})
    variable = {"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "color"}}}
    addon.run("misspelt", "warning: the key color of the ConfigMap settings", container={"env": [variable]})
    addon.grant("astray", "ClusterRole/view", "elsewhere/lost", "warning: ServiceAccount lost", "ClusterRoleBinding")
    addon.grant("roleless", "Role/reader", "default/lost", "warning: the Role reader")
    addon.service("empty", "secretiv", "warning: a pod with the labels app=secretiv")
    addon.service("portless", "secretive", "warning: a port named http", targetPort="http")
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "gone"}
    addon.add("HorizontalPodAutoscaler", "a", "warning: gone", spec={"scaleTargetRef": target, "maxReplicas": 2})
    if minor != "1.17":
        backend = {"service": {"name": "portless", "port": {"number": 80}}}
        addon.add("Ingress", "door", "warning: the port 80 of the Service", spec={"defaultBackend": backend})

    addon.run("pair", more={"replicas": 2})
    addon.budget("all", "pair", "warning: no pod of Deployment pair can be evicted", minAvailable="100%")
    addon.run("twice", more={"replicas": 2})
    addon.budget("first", "twice", "warning: more than one", maxUnavailable=1)
    addon.budget("second", "twice", maxUnavailable=1)
    assert addon.check(project, POOLS) == []


@EACH_MINOR
def test_what_is_sound_passes(project, minor):
    addon = Addon(minor)
    addon.run("everywhere", kind="DaemonSet", tolerations=[{"operator": "Exists"}])
    addon.run("nowhere", kind="DaemonSet", nodeSelector={"kubernetes.io/os": "windows"})
    addon.run("from-zero", container=asking(cpu="12"), more={"replicas": 3}, **ON_BIG)
    addon.run("zonal", nodeSelector={"topology.kubernetes.io/zone": "us-central1-a"})
    addon.run("device", container={"resources": {"limits": {"example.com/fuse": 1}}})
    addon.run("off", container=asking(cpu="99"), more={"replicas": 0})
    for name in ("monday", "tuesday", "friday"):
        addon.run(name, kind="CronJob", container=asking(cpu="1100m"))
    for name, mode in (("now", "Immediate"), ("later", "WaitForFirstConsumer")):
        addon.run(name, kind="StatefulSet", more=claims(name))
        addon.add("StorageClass", name, provisioner="disks.example.com", volumeBindingMode=mode)
    addon.add("CSIDriver", "disks.example.com", spec={})

    addon.run("optional", volumes=mounting("absent", optional=True))
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"plural": "certificates", "kind": "Certificate"}
    definition = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]}
    addon.add("CustomResourceDefinition", "certificates.example.com", spec=definition)
    addon.add("Certificate", "default/site", spec={"secretName": "issued"})
    addon.run("certified", volumes=mounting("issued"))
    addon.server("hooked")
    addon.run("hooked/reader", volumes=mounting("made-by-a-hook"))
    addon.run("hooked/maker", kind="Job", serviceAccountName="maker")
    addon.add("ServiceAccount", "hooked/maker")
    addon.add("Role", "hooked/maker", rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]}])
    addon.grant("hooked/maker", "Role/maker", "hooked/maker")
    addon.grant("hooked/scraper", "ClusterRole/view", "monitoring/prometheus")

    addon.run("scaled")
    scaling = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    addon.add("HorizontalPodAutoscaler", "a", spec={"scaleTargetRef": scaling, "minReplicas": 2, "maxReplicas": 3})
    addon.budget("scaled", "scaled", minAvailable=1)
    addon.budget("single", "zonal", maxUnavailable=1)
    addon.budget("daemons", "everywhere", maxUnavailable=0)

    others = {"matchExpressions": [{"key": "name", "operator": "In", "values": ["default", "shop"]}]}
    addon.webhook("narrow", "hooked", ["pods", "deployments"], namespaceSelector=others)
    addon.webhook("open", "hooked", ["*"], kind="Mutating", failurePolicy="Ignore")
    assert addon.check(project, POOLS) == []


@EACH_MINOR
def test_a_webhook_that_locks_the_cluster_out(project, minor):
    def of(*names):
        return {"namespaceSelector": {"matchExpressions": [{"key": "name", "operator": "In", "values": names}]}}

    addon = Addon(minor)
    for name in ("own", "nodes", "leases", "hen", "egg", "waiter"):
        addon.server(name)
    addon.webhook(
        "own", "own", ["pods"], "error: its own Deployment own gets no pod", "Mutating", **of("own", "waiter")
    )
    addon.webhook("nodes", "nodes", ["nodes"], "error: no node can join")
    addon.webhook("leases", "leases", ["leases"], "error: no node can renew its lease, the controller manager loses")
    addon.webhook("hen", "hen", ["replicasets"], "error: Deployment egg gets no pod", **of("egg"))
    addon.webhook("egg", "egg", ["pods/binding"], "error: Deployment hen gets no pod", **of("hen"))
    dns = {"matchLabels": {"k8s-app": "kube-dns"}}
    addon.webhook("dns", "waiter", ["pods"], "warning: Deployment coredns gets no pod", objectSelector=dns)
    addon.webhook("serverless", "absent", ["secrets"], "warning: the Service absent")
    assert addon.check(project) == []


@pytest.mark.lengthy
def test_policies_that_bar_our_dns_a_pod_and_a_node(project):
    addon = Addon("1.34")
    addon.add("ResourceQuota", "kube-system/strict", "error: coredns gets no pod", spec={"hard": {"limits.cpu": "9"}})
    addon.add("Namespace", "safe", labels={"pod-security.kubernetes.io/enforce": "baseline"})
    addon.run("safe/net", "error: violates PodSecurity", "DaemonSet", hostNetwork=True)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    addon.add("ValidatingAdmissionPolicy", "closed", "error: no node can join", spec=policy)
    addon.add("ValidatingAdmissionPolicyBinding", "a", spec={"policyName": "closed", "validationActions": ["Deny"]})
    spec = "waive: [{code: object-refused, match: will not show}]\n"  # the quota refuses mirror pods too
    assert addon.check(project, spec + "network: {cni: none}  # warning: node.kubernetes.io/not-ready") == []


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "setting",
    [
        "coredns: {memoryrequest: 64Gi}  # error: coredns fits on no machine: Insufficient memory",
        "coredns: {replicas: 5}  # warning: only 4 of its 5 pods",
        'kube-controller-manager: {flags: {controllers: "*,-deployment"}}  # error: nothing makes the pods',
    ],
)
def test_a_setting_that_keeps_our_dns_from_running(project, setting):
    project.spec(f"os: noble\ncomponents:\n  {setting}")
    assert_as_marked(project, deep(project))


@pytest.mark.lengthy
def test_a_pool_that_is_larger_than_its_nodes_here_is_no_fault(project):
    addon = Addon("1.34")
    addon.run("wide", more={"replicas": 45}, affinity=apart("wide"))
    assert addon.check(project, "pools: {web: {size: 50}}") == ["the pods of Deployment wide"]
