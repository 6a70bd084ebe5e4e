"""Mistakes that have the right type and still stop a component, a pod or an add-on; and their valid neighbours."""

import pytest


def rows(table):
    return [[cell.strip() for cell in line.split(" | ")] for line in table.strip().splitlines()]


def findings(project, code=None):
    return [finding for finding in project.json("check")["findings"] if code in (None, finding["code"])]


def said(finding):
    return f"{finding['message']}; {finding['hint']}"


SETTINGS = """
kubelet flags | cpu-manager-policy: statik | did you mean static?
kubelet flags | cpu-manager-policy: static | some CPU is reserved
kubelet flags | cpu-manager-policy: static, kube-reserved: cpu=500m | -
kubelet config | cpuManagerPolicy: static, reservedSystemCPUs: "0" | -
kubelet flags | kube-reserved: "cpu=100m,mem=1Gi" | not 'mem'
kubelet config | systemReserved: {memory: 1GB} | not '1GB'
kubelet flags | system-reserved: "cpu=100m, memory=1Gi,pid=100" | -
kubelet flags | eviction-hard: memory.availble<1Gi | did you mean memory.available?
kubelet config | evictionHard: {memory.available: 200MB} | quantity or a percentage
kubelet config | evictionHard: {memory.available: 200Mi, nodefs.available: 7.5%} | -
kubelet flags | eviction-soft: memory.available<1Gi | needs a grace period
kubelet flags | eviction-soft: pid.available<5%, eviction-soft-grace-period: [pid.available=1m, memory.available=1m] | -
kubelet flags | image-gc-high-threshold: 80 | low threshold of 80%
kubelet config | imageGCHighThresholdPercent: 150 | from 0 to 100
kubelet flags | image-gc-high-threshold: 70, image-gc-low-threshold: 50 | -
kubelet flags | max-pods: -1 | below zero
kubelet flags | cloud-provider: gce | takes external
kubelet config | containerLogMaxSize: 50MB | 50Mi
kube-apiserver flags | tls-min-version: TLS1.2 | VersionTLS12
kube-apiserver flags | tls-cipher-suites: ECDHE-RSA-AES128-GCM-SHA256 | IANA
kube-scheduler flags | tls-min-version: VersionTLS13, tls-cipher-suites: TLS_AES_128_GCM_SHA256 | -
kube-apiserver flags | authorization-mode: "Node,RBAC,webhook" | did you mean Webhook?
kube-apiserver flags | oidc-issuer-url: "https://example.com" | needs --oidc-client-id
kube-apiserver flags | oidc-issuer-url: example.com, oidc-client-id: a | https://
kube-apiserver flags | oidc-issuer-url: "https://example.com", oidc-client-id: a | -
kube-proxy config | mode: iptable | did you mean iptables?
kube-proxy flags | proxy-mode: userspace | nftables
kube-proxy flags | proxy-mode: nftables | -
etcd flags | heartbeat-interval: 250 | 1250 or more
etcd flags | heartbeat-interval: 250, election-timeout: 1250 | -
"""


@pytest.mark.parametrize(("where", "settings", "words"), rows(SETTINGS))
def test_a_setting_that_parses_may_still_be_refused(project, where, settings, words):
    component, section = where.split()
    project.spec(f"os: noble\ncomponents:\n  {component}:\n    {section}: {{{settings}}}\n")
    if words == "-":
        assert findings(project) == []
    else:
        (finding,) = findings(project, "refused-setting")
        assert (finding["severity"], finding["line"]) == ("error", 4)
        assert words in said(finding)


PODS = """
spec | tolerations: [{key: a, operator: Exists, value: b}] | cannot have a value
spec | tolerations: [{effect: NoSchedule}] | needs operator: Exists
spec | tolerations: [{key: a, effect: noschedule}] | did you mean NoSchedule?
spec | tolerations: [{operator: Exists}, {key: a, value: b}] | -
spec | dnsPolicy: None | dnsConfig.nameservers
spec | securityContext: {privileged: true} | a container's securityContext
container | volumes: [] | beside containers
container | livenessProbe: {httpGet: {path: /}} | needs port
container | livenessProbe: {httpGet: {port: "80"}} | take away the quotes
container | readinessProbe: {httpGet: {port: 80, scheme: https}} | did you mean HTTPS?
container | readinessProbe: {tcpSocket: {port: web}} | -
container | env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.nodename}}}] | did you mean spec.nodeName?
container | env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}}] | -
container | securityContext: {privileged: true, allowPrivilegeEscalation: false} | cannot have
image | "example.com/a:{{ pillar.get('tag') }}" | renders as example.com/a:None
image | example.com/Team/a:1 | lower case
image | https://example.com/a:1 | no https://
image | Example.com:5000/a:RC1 | -
"""


@pytest.mark.parametrize(("place", "line", "words"), rows(PODS))
def test_the_details_of_a_pod(project, place, line, words):
    ends = {"spec": f"    image: a:1\n  {line}", "container": f"    image: a:1\n    {line}"}
    text = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n"
    text += ends.get(place, f"    image: {line}")
    project.write("a.yaml", text)
    project.spec("pods: [a.yaml]")
    found = findings(project)
    assert [(f["file"], f["line"]) for f in found] == ([] if words == "-" else [("a.yaml", text.count("\n") + 1)])
    assert all(words in said(finding) for finding in found)


@pytest.mark.parametrize(
    ("minor", "version", "kind", "more", "codes"),
    [
        (20, "extensions/v1beta1", "Ingress", "", []),
        (21, "extensions/v1beta1", "Ingress", "", ["api-removed-next"]),
        (22, "extensions/v1beta1", "Ingress", "", ["removed-api"]),
        (21, "extensions/v1beta1", "DaemonSet", "", ["removed-api"]),
        (24, "batch/v1beta1", "CronJob", "", ["api-removed-next"]),
        (31, "flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", "", ["api-removed-next"]),
        (32, "flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", "", ["removed-api"]),
        (25, "batch/v1beta1", "CronJob", "", ["removed-api"]),
        (33, "networking.k8s.io/v1beta1", "ServiceCIDR", "", []),
        (34, "v1", "Secret", "", []),
        (34, "v1", "Secret", "stringData: {a: b}", ["secret-in-addon"]),
    ],
)
def test_an_addon_must_suit_the_version(project, minor, version, kind, more, codes):
    project.write("a.yaml", f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: a}}\n{more}")
    project.spec(f"os: noble\nkubernetes: 1.{minor}\naddons: [a.yaml]")
    assert [finding["code"] for finding in findings(project)] == codes


SPECS = """
master: {machine_type: t2a-standard-2} | error | Arm
pools: {a: {machine_type: e2-standrd-2}} | warning | did you mean e2-standard-2?
pools: {a: {machine_type: n1-standard4}} | warning | did you mean n1-standard-4?
pools: {a: {machine_type: e2-medum}} | warning | did you mean e2-medium?
pools: {a: {machine_type: n1-ultramem-40}, b: {machine_type: n1-megamem-96}, c: {machine_type: z9-standard-4}} | - | -
files: [{path: /etc/kubernetes/manifests/a.yaml, content: a}] | warning | under `pods`
addons: ["https://example.com/a.yaml"] | error | downloads nothing
addons: ["*.yaml"] | error | name each file
gce.zone: us-central1-b | error | indent zone under gce
"""


@pytest.mark.parametrize(("spec", "severity", "words"), rows(SPECS))
def test_what_people_try_first(project, spec, severity, words):
    project.spec(spec)
    found = findings(project)
    assert [(f["severity"], f["line"]) for f in found] == ([] if severity == "-" else [(severity, 1)])
    assert all(words in said(finding) for finding in found)


@pytest.mark.parametrize("content", [b"", b"\n<!DOCTYPE html>", b"<?xml version='1.0'?>", b"version https://git-lfs"])
def test_a_failed_download_is_no_artifact(project, content):
    project.write("server.tar.gz", content)
    project.spec("artifacts: {kubernetes: {path: server.tar.gz}}")
    assert [(finding["code"], finding["line"]) for finding in findings(project)] == [("bad-artifact", 1)]
