"""What the checks say of flags, gates, plugins and configuration keys, and where they point."""

import dataclasses

import pytest

import trustygen
from tests.compiler.flagtables.support import cluster_of, findings_of
from tests.output import plan_of
from trustygen.compiler.checks.flags.check import check_plan
from trustygen.compiler.checks.flags.names import check_keys
from trustygen.compiler.checks.flags.programs import programs_of
from trustygen.compiler.checks.flags.runtime import check_runtime
from trustygen.compiler.flagtables.catalog import config_keys
from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.targets import NEWEST_MINOR, OLDEST_MINOR, Version


def check(project, minor, component, section, line):
    """The findings for a spec that sets one thing, on line 6."""
    system = "trusty" if minor <= 23 and component != "containerd" else "noble"
    project.spec(f'os: {system}\nkubernetes: "1.{minor}"\ncomponents:\n  {component}:\n    {section}:\n      {line}\n')
    return findings_of()


def rows(table):
    return [[cell.strip() for cell in line.split(" | ")] for line in table.strip().splitlines()]


REFUSED = """
34 kubelet flags | network-plugin: cni | error unknown-flag | removed in 1.24, with dockershim; delete the line
23 kubelet flags | nosystemd: true | error unknown-flag | removed in 1.2;
23 kubelet flags | max-podz: 1 | error unknown-flag | did you mean --max-pods?
23 kubelet flags | config-dir: /x | error unknown-flag | added
23 kubelet flags | require-kubeconfig: true | error unknown-flag | removed between 1.10 and 1.15
23 kubelet flags | etcd-servers: x | error unknown-flag | belongs to kube-apiserver
27 kubelet flags | container-runtime: remote | error unknown-flag | removed in 1.27
34 kubelet flags | logtostderr: true | error unknown-flag | removed in 1.26
35 kubelet flags | pod-infra-container-image: registry.k8s.io/pause:3.10.1 | error unknown-flag | removed in 1.35
37 kubelet flags | network-plugin: cni | error unknown-flag | removed in 1.24
37 kubelet flags | brand-new: 1 | warning unknown-flag | trustygen learn
27 kube-proxy flags | udp-timeout: 1s | warning unverified-setting | trustygen learn
34 kube-controller-manager flags | experimental-cluster-signing-duration: 1h | error unknown-flag | --cluster-signing-d
23 etcd flags | snapshot-cuont: 1 | error unknown-flag | did you mean --snapshot-count?
23 etcd flags | heartbeat-interval: 100ms | error bad-flag-value | whole number
23 kubelet flags | max-pods: many | error bad-flag-value | whole number
23 kubelet flags | sync-frequency: 30 | error bad-flag-value | duration
23 kubelet flags | fail-swap-on: no | error bad-flag-value | true or false
23 kubelet flags | eviction-hard: memory.available=1Gi | error bad-flag-value | SIGNAL<AMOUNT
23 kube-apiserver flags | event-ttl: 1d | error bad-flag-value | duration
23 kubelet flags | maximum-dead-containers: 5 | warning deprecated-flag | use --eviction-hard or --eviction-soft
34 kubelet feature_gates | ExpandPersistentVolumes: true | error unknown-gate | removed in 1.27
23 kubelet feature_gates | CSIServiceAccountToken: false | error locked-gate | locked to true
23 kube-apiserver feature_gates | CSIServiceAccountToken: false | error locked-gate | locked to true
23 kube-proxy feature_gates | GracefulNodeShutdwn: true | error unknown-gate | did you mean GracefulNodeShutdown?
36 kube-scheduler feature_gates | BrandNew: true | warning unknown-gate | trustygen learn
23 kubelet flags | feature-gates: NodeSwap=true,Absent=true | error unknown-gate | Absent
23 kubelet flags | feature-gates: NodeSwap | error bad-flag-value | NAME=true
34 kube-apiserver flags | feature-gates: kube:SidecarContainers=false | error locked-gate | SidecarContainers
23 kubelet config | featureGates: {Absent: true} | error unknown-gate | Absent
23 kube-proxy config | featureGates: {EndpointSlice: false} | error locked-gate | EndpointSlice
34 kube-apiserver flags | enable-admission-plugins: PodSecurityPolicy | error unknown-admission-plugin | in 1.25; use
23 kube-apiserver flags | enable-admission-plugins: Priority, LimitRanger | error unknown-admission-plugin | commas
23 kube-apiserver flags | disable-admission-plugins: NodeRestriction | error admission-conflict | trustygen enables it
23 kubelet config | maxPodz: 1 | warning unknown-config-key | did you mean maxPods?
23 kubelet config | failCgroupV1: false | warning unknown-config-key | added in 1.31
23 kubelet config | kubeReserved: {cpu: 1} | error bad-config-value | quotes
23 kubelet config | authentication: {webhook: {cacheTTL: 30}} | error bad-config-value | authentication.webhook.cacheTTL
34 kube-proxy config | iptables: {masqueradeAl: true} | warning unknown-config-key | masqueradeAll
23 kube-apiserver flags | secure-port: 443 | error breaks-wiring | 6443
23 kube-apiserver flags | authorization-mode: RBAC | error breaks-wiring | Node
23 kube-apiserver flags | authorization-mode: null | error breaks-wiring | without --authorization-mode
23 kube-apiserver flags | anonymous-auth: false | error breaks-wiring | /readyz
23 kube-apiserver flags | service-cluster-ip-range: 10.200.0.0/16 | error breaks-wiring | network.services
23 kube-controller-manager flags | controllers: "*,-serviceaccount" | error breaks-wiring | serviceaccount
23 etcd flags | data-dir: /data | error breaks-wiring | master's disk
23 kube-proxy flags | conntrack-max-per-core: 1000 | error breaks-wiring | sysctl
23 kube-proxy config | healthzBindAddress: 0.0.0.0:1 | error breaks-wiring | healthy
23 kubelet flags | pod-manifest-path: /srv/pods | error breaks-wiring | /etc/kubernetes/manifests
23 kubelet config | staticPodPath: null | error breaks-wiring | without staticPodPath
23 kubelet flags | hostname-override: one | error breaks-wiring | every machine
23 kubelet flags | cluster-dns: 169.254.20.10 | warning breaks-wiring | network.dns
23 kubelet flags | node-labels: a=b | warning breaks-wiring | pools.NAME.labels
23 kube-apiserver flags | audit-policy-file: /srv/policy.yaml | warning file-out-of-reach | does not mount
23 kube-apiserver flags | audit-policy-file: /etc/kubernetes/policy.yaml | warning file-out-of-reach | `files`
23 kubelet flags | cgroup-driver: systemd | error cgroup-driver | upstart
23 docker config | exec-opts: [native.cgroupdriver=systemd] | error cgroup-driver | upstart
34 kubelet config | cgroupDriver: cgroupfs | error cgroup-driver | containerd's is systemd
34 kubelet flags | cgroup-driver: sysd | error cgroup-driver | no such driver
34 kubelet flags | container-runtime-endpoint: unix:///run/crio.sock | error runtime-mismatch | /run/containerd/
23 kubelet flags | container-runtime: remote | error runtime-mismatch | docker
23 docker flags | host: tcp://127.0.0.1:2375 | error runtime-mismatch | /run/docker.sock
23 docker config | data-root: /var/lib/kubelet/ | error runtime-mismatch | same folder
23 docker flags | storage-drvier: overlay2 | error unknown-flag | did you mean --storage-driver?
23 docker config | registry_mirrors: [a] | error unknown-config-key | did you mean registry-mirrors?
34 containerd config | grpc: {address: /run/other.sock} | error runtime-mismatch | would not listen
34 containerd flags | loglevel: debug | error unknown-flag | did you mean --log-level?
23 docker flags | bip: 10.1.0.1/24 | error docker-option-conflict | CNI
34 containerd config | disabled_plugins: [io.containerd.grpc.v1.cri] | error runtime-mismatch | CRI
"""

ACCEPTED = """
23 kubelet flags | max-pods: 64
23 kubelet flags | max_pods: 0x40
23 kubelet flags | eviction-hard: memory.available<200Mi,nodefs.available<8%
23 kubelet flags | cluster-dns: 10.96.0.10
23 kubelet flags | cgroup-driver: cgroupfs
23 kubelet flags | healthz-port: 10248
17 kubelet flags | stderrthreshold: ERROR
23 kubelet flags | root-dir: /mnt/kubelet
34 kubelet flags | container-runtime-endpoint: unix:///var/run/containerd/containerd.sock
37 kubelet flags | max-pods: 64
23 kubelet feature_gates | CSIServiceAccountToken: true
23 kubelet feature_gates | ExecProbeTimeout: false
23 kubelet config | evictionHard: {memory.available: 200Mi}
23 kube-apiserver flags | authorization-mode: Node,RBAC,Webhook
23 kube-apiserver flags | enable-admission-plugins: NodeRestriction,AlwaysPullImages
23 kube-apiserver flags | profiling: null
23 kube-apiserver flags | audit-log-path: /var/log/kubernetes/audit.log
23 kube-controller-manager flags | bind-address: 0.0.0.0
23 kube-controller-manager flags | controllers: "*,bootstrapsigner"
23 kube-proxy flags | proxy-mode: ipvs
34 kube-proxy config | mode: nftables
23 etcd flags | listen-metrics-urls: http://0.0.0.0:2381
34 etcd flags | quota-backend-bytes: 8589934592
23 docker flags | log-driver: journald
23 docker config | data-root: /mnt/docker
"""


@pytest.mark.parametrize(("where", "line", "verdict", "says"), rows(REFUSED))
def test_one_finding_on_the_line(project, where, line, verdict, says):
    minor, component, section = where.split()
    (finding,) = check(project, int(minor), component, section, line)
    assert f"{finding.severity} {finding.code}" == verdict
    assert says in f"{finding.message} {finding.hint}"
    assert (finding.origin.file, finding.origin.line) == ("cluster.yaml", 6)


def test_etcds_flags_are_those_of_its_images_patch(project):
    project.spec("components: {etcd: {image: 'etcd:3.5.4-0', flags: {tls-min-version: TLS1.3}}}")
    (finding,) = [finding for finding in trustygen.check() if finding.code == "unknown-flag"]
    assert "added in 3.5.8" in f"{finding.message} {finding.hint}"


@pytest.mark.parametrize(("where", "line"), rows(ACCEPTED))
def test_no_false_alarm(project, where, line):
    minor, component, section = where.split()
    assert check(project, int(minor), component, section, line) == []


@pytest.mark.parametrize("minor", range(OLDEST_MINOR, NEWEST_MINOR + 1))
def test_our_defaults_are_known_to_every_minor(project, minor):
    for system in ("trusty", "noble")[minor > 23 :]:
        for proxy in ((), ("components.kube-proxy.config.mode=iptables",)):
            cluster = cluster_of(f"os={system}", f"kubernetes=1.{minor}", *proxy)
            plan = plan_of(cluster, None)
            assert list(check_plan(cluster, plan)) == []
            assert list(check_runtime(cluster, plan)) == []
            programs = list(programs_of(cluster, plan))
            assert len(programs) == 6
            for program in programs:
                doubtful = program.table.unsure - set(program.table.deprecated)
                assert doubtful.isdisjoint(setting.name for setting in program.settings)
                if program.config:
                    assert list(check_keys(program, config_keys(program.component), program.config, (), ())) == []


def test_a_flag_that_help_omits_is_accepted(project):
    findings = check(project, 23, "kube-apiserver", "flags", "target-ram-mb: 1024")
    assert not [finding for finding in findings if finding.severity == "error"]


def test_kube_proxy_ignores_flags_beside_its_file(project):
    project.spec("components:\n  kube-proxy:\n    config: {mode: ipvs}\n    flags: {masquerade-all: true, v: 4}\n")
    assert [(f.code, f.origin.line) for f in findings_of()] == [("ignored-flag", 4)]


def test_a_docker_option_given_twice(project):
    project.spec("components:\n  docker:\n    config: {registry-mirrors: [a]}\n    flags: {registry-mirror: b}\n")
    assert [(f.code, f.origin.line) for f in findings_of()] == [("docker-option-conflict", 4)]


@pytest.mark.parametrize(("mode", "codes"), [("", ["breaks-wiring"]), (", authorization-mode: null", [])])
def test_an_authorization_file_replaces_our_flag(project, mode, codes):
    project.spec(f"""
        os: noble
        components: {{kube-apiserver: {{flags: {{authorization-config: /etc/kubernetes/authz.yaml{mode}}}}}}}
        files: [{{path: /etc/kubernetes/authz.yaml, content: "kind: AuthorizationConfiguration"}}]
    """)
    assert [finding.code for finding in findings_of()] == codes


def test_containerds_driver_must_be_kubelets(project):
    runc = "{containerd: {runtimes: {runc: {options: {SystemdCgroup: false}}}}}"
    (finding,) = check(project, 34, "containerd", "config", f"plugins: {{io.containerd.grpc.v1.cri: {runc}}}")
    assert (finding.code, finding.origin.line) == ("cgroup-driver", 6)


def test_changing_both_ends_is_accepted(project):
    project.spec("""
        components:
          kubelet: {flags: {docker-endpoint: "unix:///run/other.sock"}}
          docker: {config: {hosts: ["unix:///var/run/docker.sock", "unix:///run/other.sock"]}}
    """)
    assert [finding.code for finding in findings_of()] == ["deprecated-flag"]


def test_a_script_in_a_users_pod_is_checked_by_its_images_version(project):
    project.spec("pods: [{file: second.yaml, roles: [master]}]")
    project.write(
        "second.yaml",
        """
        apiVersion: v1
        kind: Pod
        metadata: {name: second}
        spec:
          containers:
            - name: scheduler
              image: registry.k8s.io/kube-scheduler:v1.34.1
              command:
                - /bin/sh
                - -c
                - >-
                  exec kube-scheduler --secure-port $PORT
                  --port=0
                  --leader-elect false
                  1>>/var/log/second.log 2>&1
        """,
    )
    assert [(f.code, f.origin.file, f.origin.line, f.origin.column) for f in findings_of()] == [
        ("unknown-flag", "second.yaml", 13, 11),
        ("bad-flag-value", "second.yaml", 14, 11),
    ]


@pytest.mark.parametrize(("minor", "codes"), [(1, []), (2, ["unknown-flag"]), (5, ["unknown-flag"])])
def test_a_minor_with_no_table_gets_only_what_is_known(project, minor, codes):
    cluster = cluster_of()
    plan = plan_of(cluster, "default")
    kubelet = Daemon("kubelet", {"nosystemd": ("true",), "configure-cbr0": ("true",)}, {})
    plan = dataclasses.replace(plan, pods=(), daemons={**plan.daemons, "kubelet": kubelet})
    old = dataclasses.replace(cluster, kubernetes=Version(minor, 0))
    assert [finding.code for finding in check_plan(old, plan)] == codes
