"""Static pods and their fate. The checks' tests and a real kubelet are both held to this table."""

import json
from typing import NamedTuple

import yaml

from trustygen.compiler.downloads import image_for
from trustygen.compiler.targets import Version


class Case(NamedTuple):
    """`spec` and `container` are laid over a plain pod. SHARE stands for 60% of the machine's CPUs."""

    code: str | None = None  # of the error that the checks give
    says: str = ""
    spec: str = "{}"
    container: str = "{}"
    metadata: str = "{}"
    minors: range = range(17, 38)
    reason: str | None = None  # kubelet's, where it refuses at admission and not when it reads the file
    runs_anyway: bool = False  # kubelet admits it, though not as it was meant


def _affinity(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": yaml.safe_load(term)} for term in terms]}
    return json.dumps({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}})


def _init(*containers):
    listed = (f"{{name: init{number}, image: IMAGE, {rest}}}" for number, rest in enumerate(containers))
    return f"{{initContainers: [{', '.join(listed)}]}}"


def _refused(reason, code="node-affinity", **more):
    return Case(code, reason, reason=reason, **more)


def _invalid(says, **more):
    return Case("invalid-pod", says, **more)


LABELS = {"tier": "web", "rank": "5"}
SIDECARS, BEFORE_SIDECARS = range(29, 38), range(17, 28)
SHARE = "resources: {requests: {cpu: SHARE}}"
SIDECAR = "restartPolicy: Always"
PROBE = "readinessProbe: {tcpSocket: {port: 1}}"
# For a static pod kubelet first looks for others to preempt, and logs what it failed to reclaim.
OUT_OF_CPU = {"code": "pod-does-not-fit", "says": "OutOfcpu", "reason": "res: cpu"}

CASES = {
    "plain": Case(),
    "selector-met": Case(spec="{nodeSelector: {tier: web, kubernetes.io/os: linux, beta.kubernetes.io/arch: amd64}}"),
    "selector-unmet": _refused("NodeAffinity", spec="{nodeSelector: {gpu: 'true'}}"),
    "second-term-met": Case(
        spec=_affinity("[{key: gpu, operator: Exists}]", "[{key: rank, operator: Gt, values: ['4']}]")
    ),
    "absent-label-not-in": Case(spec=_affinity("[{key: gpu, operator: NotIn, values: [a]}]")),
    "one-rule-unmet": _refused(
        "NodeAffinity", spec=_affinity("[{key: tier, operator: Exists}, {key: rank, operator: Lt, values: ['5']}]")
    ),
    "empty-term": _refused("NodeAffinity", spec=_affinity("[]")),
    "bad-operator": _invalid("operator", spec=_affinity("[{key: tier, operator: Equals, values: [web]}]")),
    "node-name": Case(spec="{nodeName: another-machine}"),
    "too-many-cpus": Case(**OUT_OF_CPU, container="{resources: {requests: {cpu: 5000}}}"),
    "limit-is-the-request": Case(
        "pod-does-not-fit", "OutOfmemory", reason="res: memory", container="{resources: {limits: {memory: 1Pi}}}"
    ),
    "sidecar-adds-to-later-init": Case(**OUT_OF_CPU, spec=_init(f"{SIDECAR}, {SHARE}", SHARE), minors=SIDECARS),
    "sidecar-adds-to-containers": Case(
        **OUT_OF_CPU, spec=_init(f"{SIDECAR}, {SHARE}"), container=f"{{{SHARE}}}", minors=SIDECARS
    ),
    "sidecar-after-init": Case(spec=_init(SHARE, f"{SIDECAR}, {PROBE}, {SHARE}"), minors=SIDECARS),
    "inits-run-in-turn": Case(spec=_init(SHARE, SHARE), container=f"{{{SHARE}}}", minors=BEFORE_SIDECARS),
    "early-sidecar": _invalid("restartPolicy", spec=_init(SIDECAR), minors=BEFORE_SIDECARS, runs_anyway=True),
    "gated-sidecar": _refused(
        "InitContainerRestartPolicyForbidden", "pod-not-admitted", spec=_init(SIDECAR), minors=range(28, 29)
    ),
    "probe-on-init": _invalid("readinessProbe", spec=_init(PROBE)),
    "restart-on-container": _invalid("restartPolicy", container="{restartPolicy: Never}", minors=range(28, 35)),
    "os-ignored": Case(spec="{os: {name: windows}}", minors=range(17, 23)),
    "os-forbidden": _invalid("sets os", spec="{os: {name: linux}}", minors=range(23, 25)),
    "linux": Case(spec="{os: {name: linux}}", minors=range(25, 38)),
    "windows": _refused("PodOSNotSupported", "pod-not-admitted", spec="{os: {name: windows}}", minors=range(25, 38)),
    "windows-label": _refused(
        "PodOSSelectorNodeLabelDoesNotMatch",
        "pod-not-admitted",
        metadata="{labels: {kubernetes.io/os: windows}}",
        minors=range(23, 38),
    ),
    "safe-sysctl": Case(spec="{securityContext: {sysctls: [{name: net.ipv4.tcp_syncookies, value: '1'}]}}"),
    "unsafe-sysctl": _refused(
        "SysctlForbidden",
        "pod-not-admitted",
        spec="{securityContext: {sysctls: [{name: net.core.somaxconn, value: '1024'}]}}",
        minors=range(17, 35),
    ),
    "misspelt": Case("unknown-pod-field", "hostNetwork?", spec="{hostnetwork: true}", runs_anyway=True),
    "number-for-text": Case("pod-value-type", "quotes", container="{env: [{name: A, value: 5}]}"),
    "yaml-boolean-for-text": Case("pod-value-type", "args[0]", container="{args: [yes]}"),
    "text-for-number": Case("pod-value-type", "quotes", container="{ports: [{containerPort: '80'}]}"),
    "bad-quantity": Case("pod-value-type", "64mb", container="{resources: {requests: {memory: 64mb}}}"),
    "nulls": Case(container="{env: null, resources: null, args: null}"),
    "no-image": _invalid("needs image", container="{image: ''}"),
    "upper-case-name": _invalid("lower-case", container="{name: Main}"),
    "bad-label": _invalid("letters", metadata="{labels: {team: a b}}"),
    "bad-pull-policy": _invalid("IfNotPresent?", container="{imagePullPolicy: ifNotPresent}"),
    "request-above-limit": _invalid("limit", container="{resources: {requests: {cpu: 2m}, limits: {cpu: 1m}}}"),
    "device-without-limit": _invalid("equal limit", container="{resources: {requests: {example.com/gpu: 1}}}"),
    "device-that-is-absent": Case(container="{resources: {limits: {example.com/gpu: 1}}}"),
    "unknown-resource": _invalid("memory?", container="{resources: {requests: {memmory: 1Mi}}}"),
    "mount-without-volume": _invalid("no volume", container="{volumeMounts: [{name: data, mountPath: /data}]}"),
    "volume-without-source": Case(spec="{volumes: [{name: data}]}"),
    "two-sources": _invalid("source", spec="{volumes: [{name: data, emptyDir: {}, hostPath: {path: /tmp}}]}"),
    "probe-without-handler": _invalid("exactly one", container="{livenessProbe: {periodSeconds: 5}}"),
    "long-port-name": _invalid("15", container="{ports: [{name: prometheus-metrics, containerPort: 1}]}"),
    "moved-host-port": _invalid(
        "hostNetwork", spec="{hostNetwork: true}", container="{ports: [{containerPort: 9200, hostPort: 9201}]}"
    ),
    "same-container-name": Case("duplicate-name", "main", spec="{initContainers: [{name: main, image: IMAGE}]}"),
    "service-account": Case(
        "static-pod-reference", "service account", spec="{serviceAccountName: agent}", minors=range(34, 38)
    ),
    "secret": Case(
        "static-pod-reference", "secret", container="{envFrom: [{secretRef: {name: a}}]}", minors=range(34, 38)
    ),
}


def manifest(name, case, minor, cpus=2):
    def read(text):
        image = json.dumps(image_for("pause", Version(minor, 0)))
        return yaml.safe_load(text.replace("IMAGE", image).replace("SHARE", f"{600 * cpus}m"))

    container = read("{name: main, image: IMAGE}") | read(case.container)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **read(case.metadata)},
        "spec": {"containers": [container], **read(case.spec)},
    }
    return yaml.safe_dump(pod, sort_keys=False)


def cluster_spec(minor, cpus=2):
    pool = {"labels": LABELS, "machine_type": f"e2-custom-{cpus}-8192"}
    runtime = "docker" if minor <= 23 else "containerd"
    return yaml.safe_dump(
        {"os": "bookworm", "runtime": runtime, "kubernetes": f"1.{minor}", "pools": {"default": pool}}
    )
