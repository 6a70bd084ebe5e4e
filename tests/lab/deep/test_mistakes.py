"""Each run holds many independent mistakes, which must all be found, each on its line."""

import pytest

from tests.lab.deep.real import EVERYTHING, assert_as_marked, deep

pytestmark = pytest.mark.usefixtures("binaries")


def test_every_component_refuses_in_its_own_words(project):
    project.spec("""
        os: bookworm
        kubernetes: "1.34"
        components:
          etcd:
            flags:
              auto-compaction-retention: 2w  # error: 2w
              snapshot-count: 5000
          kube-apiserver:
            flags:
              audit-policy-file: /etc/kubernetes/audit.yaml  # error: Everything
              audit-log-path: "-"
              authorization-mode: Node,RBAC,ABAC  # error: ABAC
              enable-admission-plugins: NodeRestriction,ImagePolicyWebhook  # error: ImagePolicyWebhook
              encryption-provider-config: /etc/kubernetes/rest.yaml  # error: base64
              event-ttl: 2h
              runtime-config: api/beta  # error: api/beta
              tls-cipher-suites: TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384  # error: AES_128_GCM_SHA256
          kube-controller-manager:
            flags:
              cloud-provider: aws  # error: aws
              leader-elect-renew-deadline: 20s  # error: lease
              terminated-pod-gc-threshold: 100
          kube-scheduler:
            flags:
              config: /etc/kubernetes/scheduler.yaml  # error: percentageOfNodesToScore
          kube-proxy:
            flags:
              nodeport-addresses: everywhere  # error: everywhere
          kubelet:
            config:
              maxPods: 64
              enforceNodeAllocatable: [pods, system-reserved]  # error: systemReservedCgroup
              shutdownGracePeriodCriticalPods: 45s  # error: shutdownGracePeriod
          containerd:
            config:
              plugins:
                io.containerd.grpc.v1.cri:
                  max_concurrent_downloads: many  # error: max_concurrent_downloads
                  registry:
                    config_path: /etc/containerd/certs.d  # error: mirrors
                    mirrors:
                      quay.io: {endpoint: ["https://mirror.example.com"]}
        pools:
          web: {}
          batch:
            components:
              kubelet:
                flags:
                  allowed-unsafe-sysctls: vm.swappiness  # error: vm.swappiness
        files:
          - path: /etc/kubernetes/audit.yaml
            roles: [master]
            content: |
              apiVersion: audit.k8s.io/v1
              kind: Policy
              rules: [{level: Everything}]
          - path: /etc/kubernetes/scheduler.yaml
            roles: [master]
            content: |
              apiVersion: kubescheduler.config.k8s.io/v1
              kind: KubeSchedulerConfiguration
              clientConnection: {kubeconfig: /etc/kubernetes/kube-scheduler.kubeconfig}
              percentageOfNodesToScore: 150
          - path: /etc/kubernetes/rest.yaml
            roles: [master]
            content: |
              apiVersion: apiserver.config.k8s.io/v1
              kind: EncryptionConfiguration
              resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: a, secret: "$KEY"}]}}]}]
    """)
    report = deep(project)
    assert_as_marked(project, report)
    assert report["status"] == 1
    assert set(report["deep"]["judged"]) == {*EVERYTHING, "containerd"}


@pytest.mark.lengthy
def test_wiring_and_missing_files_are_found_beside_an_offline_error(project):
    project.spec("""
        os: noble
        kubernetes: "1.34"
        log_level: 0
        components:
          kube-apiserver:
            flags:
              authentication-config: /etc/kubernetes/authn.yaml  # error: anonymous
              logging-format: json
              tracing-config-file: /etc/kubernetes/tracing.yaml  # error: no such file
          kube-scheduler:
            flags:
              no-such-flag: 1  # error: has no flag
          kubelet:
            config:
              tlsCertFile: /etc/ssl/kubelet.crt  # warning: /etc/ssl/kubelet.crt
              tlsPrivateKeyFile: /etc/ssl/kubelet.key
        files:
          - path: /etc/kubernetes/authn.yaml
            roles: [master]
            content: |
              apiVersion: apiserver.config.k8s.io/v1
              kind: AuthenticationConfiguration
              anonymous: {enabled: false}
    """)
    assert_as_marked(project, deep(project))


def test_the_api_server_judges_pods_and_addons(project):
    project.spec("""
        os: noble
        kubernetes: "1.34"
        pods: [agent.yaml]
        addons: [a.yaml, b.yaml]
    """)
    project.write(
        "agent.yaml",
        """
        apiVersion: v1
        kind: Pod
        metadata: {name: agent, namespace: kube-system}
        spec:
          containers:
            - name: agent
              image: example.com/agent:1
              livenessProbe:
                tcpSocket: {port: 80}
                successThreshold: 2  # error: must be 1
        """,
    )
    project.write(
        "a.yaml",
        """
        apiVersion: example.com/v1
        kind: Gadget
        metadata: {name: good, namespace: shop}
        spec: {size: 1}
        ---
        apiVersion: example.com/v1
        kind: Gadget
        metadata: {name: bad, namespace: shop}
        spec:
          size: -1  # error: greater than or equal to 0
        ---
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: web, namespace: default}
        spec:
          template:
            metadata: {labels: {app: web}}  # error: selector
            spec: {containers: [{name: web, image: "example.com/web:1"}]}
        ---
        apiVersion: v1
        kind: Service
        metadata:
          name: rates
          namespace: billing  # warning: billing
        spec:
          ports:
            - port: 80
              nodePort: 30080  # error: nodePort
        ---
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: typo, namespace: shop}
        date: {a: b}  # error: date
        ---
        apiVersion: monitoring.example.com/v1  # warning: Monitor
        kind: Monitor
        metadata: {name: web, namespace: shop}
        ---
        apiVersion: apps/v2  # error: no matches for kind
        kind: Deployment
        metadata: {name: future, namespace: shop}
        """,
    )
    project.write(
        "b.yaml",
        """
        apiVersion: v1
        kind: Namespace
        metadata: {name: shop}
        ---
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: gadgets.example.com}
        spec:
          group: example.com
          scope: Namespaced
          names: {plural: gadgets, kind: Gadget}
          versions:
            - name: v1
              served: true
              storage: true
              schema:
                openAPIV3Schema:
                  type: object
                  properties: {spec: {type: object, properties: {size: {type: integer, minimum: 0}}}}
        ---
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingWebhookConfiguration
        metadata: {name: guard}
        webhooks:
          - name: guard.example.com  # warning: coredns gets no pod
            admissionReviewVersions: [v1]
            sideEffects: None
            clientConfig: {service: {name: guard, namespace: shop}}  # warning: the Service guard
            rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: [services, pods]}]
        """,
    )
    report = deep(project)
    assert_as_marked(project, report)
    assert len([finding for finding in report["findings"] if finding["severity"] == "warning"]) == 4
    assert [item["subject"] for item in report["deep"]["not_judged"]] == [
        "what the add-ons' admission webhooks would say"
    ]


@pytest.mark.lengthy
def test_docker_and_an_old_kubernetes(project):
    project.spec("""
        kubernetes: "1.17"
        components:
          docker:
            config:
              registry-mirrors: [mirror.example.com]  # error: mirror.example.com
          kube-controller-manager:
            flags:
              allocate-node-cidrs: true
              cluster-cidr: 10.64.0.0/14  # error: --node-cidr-mask-size
              node-cidr-mask-size: 8
          kubelet:
            flags:
              pod-max-pids: 4096
              registry-qps: -1  # error: egistry
          kube-proxy:
            flags:
              iptables-masquerade-bit: 40  # error: 40
        addons: [a.yaml]
    """)
    project.write(
        "a.yaml",
        """
        apiVersion: v1
        kind: Service
        metadata: {name: web, namespace: default}
        spec:
          ports:
            - port: 70000  # error: 65535
        """,
    )
    assert_as_marked(project, deep(project))


@pytest.mark.lengthy
def test_a_setting_that_breaks_another_component_is_found(project):
    project.spec("""
        os: noble
        kubernetes: "1.34"
        components:
          kube-apiserver:
            flags:
              event-ttl: 2h
              runtime-config: coordination.k8s.io/v1=false  # error: kube-controller-manager fails
    """)
    assert_as_marked(project, deep(project))


@pytest.mark.lengthy
@pytest.mark.parametrize("minor", ["1.17", "1.34"])
def test_a_setting_that_refuses_our_own_addons_is_found(project, minor):
    project.spec(f"""
        os: noble
        kubernetes: "{minor}"
        components:
          kube-apiserver:
            flags:
              runtime-config: apps/v1=false  # error: no Deployment in apps/v1
    """)
    assert_as_marked(project, deep(project))
