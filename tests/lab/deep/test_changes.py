"""The change from an earlier build, judged by the real components.

In these files a line that starts with `-|` is in the earlier build alone, and one with `+|` in the new one.
"""

import re
import textwrap

import pytest

import trustygen
from tests.cluster.fleet.conftest import cloud, demo, made_secrets, new_cloud, no_pauses  # noqa: F401
from tests.lab.deep.real import assert_as_marked, deep
from trustygen.compiler.emit.dist import read_dist
from trustygen.lab.deep.change_trial import check_rules, try_change

NOBLE = 'os: noble\nkubernetes: "1.34"\n'
KEY = "A" * 43 + "="

ADDONS = """
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
-|  selector: {matchLabels: {app: agent, tier: node}}
+|  selector: {matchLabels: {app: agent}}  # error: field is immutable
  template:
    metadata: {labels: {app: agent, tier: node}}
    spec: {containers: [{name: agent, image: example.com/agent:1}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
-|    spec: {containers: [{name: store, image: example.com/store:1}]}
+|    spec: {containers: [{name: store, image: example.com/store:2}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
-|        resources: {requests: {storage: 1Gi}}
+|        resources: {requests: {storage: 2Gi}}  # error: updates to statefulset spec
---
apiVersion: v1
kind: Service
-|metadata: {name: former}
+|metadata: {name: renamed}
spec:
  type: NodePort
  ports:
    - port: 80
-|      nodePort: 30080
+|      nodePort: 30080  # error: already allocated
---
apiVersion: batch/v1
kind: Job
metadata: {name: replaced-by-the-master}
spec:
  template:
    spec:
      restartPolicy: Never
-|      containers: [{name: once, image: example.com/once:1}]
+|      containers: [{name: once, image: example.com/once:2}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: growing}
provisioner: example.com/disks
allowVolumeExpansion: true
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: may-grow}
spec:
  storageClassName: growing
  accessModes: [ReadWriteOnce]
-|  resources: {requests: {storage: 1Gi}}
+|  resources: {requests: {storage: 2Gi}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
-|  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
+|  versions:  # error: no longer serves 1 stored object of widgets.example.com: default/first
+|    - {name: v1, served: false, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Gadget, plural: gadgets}
  versions:
-|    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
+|    - {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}  # error: storedVersions
-|---
-|{apiVersion: example.com/v1, kind: Widget, metadata: {name: first}}
-|---
-|{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {}}}
"""

ENCRYPTION = f"""
components: {{kube-apiserver: {{flags: {{encryption-provider-config: /etc/kubernetes/rest.yaml}}}}}}
files:
  - path: /etc/kubernetes/rest.yaml
    roles: [master]
    content: |
      apiVersion: apiserver.config.k8s.io/v1
      kind: EncryptionConfiguration
      resources:
        - resources: [secrets]
          providers:
-|            - secretbox: {{keys: [{{name: first, secret: {KEY}}}]}}
+|            - secretbox: {{keys: [{{name: second, secret: {KEY}}}]}}  # error: cannot read the stored secrets
"""

HARMFUL = {
    "a key that is replaced": (ENCRYPTION, "data-unreadable"),
    "encryption that is turned off": (
        "-|encrypt_secrets: true\n+|encrypt_secrets: false  # error: cannot read the stored secrets",
        "data-unreadable",
    ),
    "another prefix": (
        """
        +|components:
        +|  kube-apiserver:
        +|    flags:
        +|      etcd-prefix: /other  # error: finds none of the
        +|      event-ttl: 2h
        """,
        "data-not-served",
    ),
    "a quota below the data": (
        """
        +|components:
        +|  etcd:
        +|    flags:
        +|      quota-backend-bytes: "100000"  # error: database space exceeded
        """,
        "data-refused",
    ),
    "a range that lacks the nodes": (
        """
        components:
          kube-controller-manager:
            flags:
              allocate-node-cidrs: true
        -|      cluster-cidr: 10.64.0.0/14
        +|      cluster-cidr: 10.66.0.0/15  # error: kube-controller-manager fails on the stored data
        """,
        "data-refused",
    ),
    "an authorizer that nodes need": (
        """
        +|components:
        +|  kube-apiserver:
        +|    flags:
        +|      authorization-mode: RBAC  # error: refuses nodes' certificates
        +|waive: [{code: breaks-wiring}]
        """,
        "credentials-refused",
    ),
    "one of two flags that could be to blame": (
        """
        +|components:
        +|  kube-apiserver:
        +|    flags:
        +|      service-account-issuer: [https://id.example.com, https://kubernetes.default.svc.cluster.local]
        +|      api-audiences: [other]  # warning: refuses service account tokens
        """,
        "credentials-refused",
    ),
    "a wider range of services": (
        "network:\n  dns: 10.97.0.10\n-|  services: 10.97.0.0/16\n+|  services: 10.96.0.0/15  # error: keeps 10.97.0.1",
        "data-refused",
    ),
    "the address of DNS": ("+|network:\n+|  dns: 10.96.0.53  # error: Service kube-dns", "change-refused"),
}


def write_change(project, spec, addons=None):
    """Build the earlier side into `earlier`, and leave the new side's files."""
    for other in "+-":
        for name, text in (("cluster.yaml", spec), ("addons.yaml", addons)):
            if text:
                project.write(name, re.sub(r"(?m)^[+-]\|", "", re.sub(rf"(?m)^[{other}]\|.*\n?", "", text)))
        if other == "+":
            assert project.json("build", "--role", "all", "-o", "earlier")["status"] == 0


def tried(project, binaries):
    verdict = try_change(trustygen.build(), read_dist(project.folder / "earlier"), binaries)
    findings = [finding.as_json() for finding in verdict.findings if finding.code != "other-version"]
    return {"findings": findings, "deep": verdict.as_json()}


def test_one_run_reports_each_harm_on_its_line(project, binaries):
    spec = """
        addons: [addons.yaml]
        +|components:
        +|  kube-apiserver:
        +|    flags:
        +|      event-ttl: 2h
        +|      runtime-config: networking.k8s.io/v1/networkpolicies=false  # error: networkpolicies: default/closed
        +|      service-account-issuer: https://id.example.com  # warning: refuses service account tokens
    """
    write_change(project, NOBLE + textwrap.dedent(spec), ADDONS)
    report = tried(project, binaries)
    assert_as_marked(project, report)
    assert {each["code"] for each in report["findings"]} == {"change-refused", "data-not-served", "credentials-refused"}
    assert (report["deep"]["judged"], report["deep"]["not_judged"]) == (["the change"], [])


@pytest.mark.lengthy
@pytest.mark.parametrize("name", HARMFUL)
def test_a_harmful_change_has_one_finding(project, binaries, name):
    spec, code = HARMFUL[name]
    write_change(project, NOBLE + textwrap.dedent(spec))
    report = tried(project, binaries)
    assert_as_marked(project, report)
    assert [finding["code"] for finding in report["findings"]] == [code]
    assert KEY not in str(report)


@pytest.mark.lengthy
@pytest.mark.parametrize("target", ["", NOBLE + "+|master: {count: 3}\n"], ids=["trusty", "to three masters"])
def test_a_harmless_change_passes(project, binaries, target):
    spec = """
        +|encrypt_secrets: true
        +|components:
        +|  kube-controller-manager: {flags: {terminated-pod-gc-threshold: 100}}
        +|  kube-apiserver:
        +|    flags:
        +|      service-account-issuer: [https://id.example.com, https://kubernetes.default.svc.cluster.local]
        name: demo
    """
    write_change(project, target + textwrap.dedent(spec))
    report = deep(project, "--from", "earlier")
    assert [finding for finding in report["findings"] if finding["code"] != "end-of-life"] == []
    assert "the change" in report["deep"]["judged"]


def test_a_change_that_touches_no_data_starts_nothing(project, binaries, monkeypatch):
    write_change(project, NOBLE + "+|components: {kubelet: {config: {maxPods: 50}}}")
    monkeypatch.delattr("trustygen.lab.deep.stored.trial.ControlPlane")
    assert tried(project, binaries)["deep"]["judged"] == ["the change"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ('-|kubernetes: "1.34"\n+|kubernetes: "1.33"', "downgrade"),
        ('-|kubernetes: "1.32"\n+|kubernetes: "1.34"', "skipped-minor"),
        ("+|network: {pods: 10.128.0.0/14}", "cannot-change"),
        (
            '-|components: {etcd: {image: "registry.k8s.io/etcd:3.5.21-0"}}\n'
            '-|waive: [{code: known-bad-version}]\n+|kubernetes: "1.34"',
            "etcd-upgrade",
        ),
    ],
)
def test_the_rules_of_up_hold_between_builds(project, change, code):
    write_change(project, f"os: noble\n{change}")
    [finding] = check_rules(trustygen.build(), read_dist(project.folder / "earlier"))
    assert (finding.code, finding.origin.line) == (code, 2)


def test_bad_options_are_one_sentence(project):
    assert "go with --deep" in project.run("check", "--from", ".").output
    assert [each["code"] for each in project.json("check", "--deep", "--from", ".")["findings"]] == ["damaged-build"]


@pytest.mark.lengthy
def test_up_and_inject_judge_the_change_from_the_running_release(demo, cloud, binaries, monkeypatch):  # noqa: F811
    config = "{apiVersion: v1, kind: ConfigMap, metadata: {name: fixed}, immutable: true, data: {key: %s}}"
    demo.write("addons.yaml", config % "former")
    options = ("--set=kubernetes=1.34", "--set=addons=[addons.yaml]")
    assert demo.json("up", "--yes", *options)["status"] == 0
    cloud.compute.writes.clear()
    monkeypatch.delenv("TRUSTYGEN_DEEP")
    demo.write("addons.yaml", config % "changed")
    assert demo.json("stage", *options)["status"] == 0
    for command in (("up", "--yes"), ("inject", "--role", "master", "--instance", "demo-master")):
        report = demo.json(*command, *options)
        assert [(each["code"], each["file"]) for each in report["findings"]] == [("change-refused", "addons.yaml")]
        assert (report["status"], "the change" in report["deep"]["judged"]) == (1, True)
    assert cloud.compute.writes == []
    assert demo.json("up", "--dry-run", "--no-deep", *options)["status"] == 0
