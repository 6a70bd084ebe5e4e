"""Tables of how each kube-env key is imported, or why it is not."""

from __future__ import annotations

import re

SETTINGS = {
    "INSTANCE_PREFIX": ("name",),
    "PROJECT_ID": ("gce", "project"),
    "ZONE": ("gce", "zone"),
    "NODE_NETWORK": ("gce", "network"),
    "NODE_SUBNETWORK": ("gce", "subnet"),
    "CLUSTER_IP_RANGE": ("network", "pods"),
    "SERVICE_CLUSTER_IP_RANGE": ("network", "services"),
    "DNS_SERVER_IP": ("network", "dns"),
    "DNS_DOMAIN": ("network", "domain"),
}

# A key that is the value of one flag.
FLAGS = {
    "EVICTION_HARD": ("kubelet", "eviction-hard"),
    "HAIRPIN_MODE": ("kubelet", "hairpin-mode"),
    "KUBELET_PORT": ("kubelet", "port"),
    "KUBELET_ROOT": ("kubelet", "root-dir"),
    "NON_MASQUERADE_CIDR": ("kubelet", "non-masquerade-cidr"),
    "DOCKER_REGISTRY_MIRROR_URL": ("docker", "registry-mirror"),
    "DOCKER_ROOT": ("docker", "data-root"),
    "DOCKER_LOG_DRIVER": ("docker", "log-driver"),
    "RUNTIME_CONFIG": ("kube-apiserver", "runtime-config"),
}

# A key that is a line of flags. Of two for one component, the later wins, as it did on the machine.
ARGUMENTS = {
    "KUBELET_TEST_LOG_LEVEL": "kubelet",
    "KUBELET_TEST_ARGS": "kubelet",
    "NODE_KUBELET_TEST_ARGS": "kubelet",
    "KUBEPROXY_TEST_LOG_LEVEL": "kube-proxy",
    "KUBEPROXY_TEST_ARGS": "kube-proxy",
    "DOCKER_TEST_LOG_LEVEL": "docker",
    "DOCKER_OPTS": "docker",
    "EXTRA_DOCKER_OPTS": "docker",
    "APISERVER_TEST_LOG_LEVEL": "kube-apiserver",
    "API_SERVER_TEST_LOG_LEVEL": "kube-apiserver",
    "APISERVER_TEST_ARGS": "kube-apiserver",
    "CONTROLLER_MANAGER_TEST_LOG_LEVEL": "kube-controller-manager",
    "CONTROLLER_MANAGER_TEST_ARGS": "kube-controller-manager",
    "SCHEDULER_TEST_LOG_LEVEL": "kube-scheduler",
    "SCHEDULER_TEST_ARGS": "kube-scheduler",
}
# The other flags that may be given twice take the last value.
REPEATABLE = frozenset(
    {"add-runtime", "dns", "dns-opt", "dns-search", "exec-opt", "host", "insecure-registry", "label", "log-opt"}
    | {"authorization-plugin", "default-ulimit", "registry-mirror", "storage-opt", "manifest-url-header"}
    | {"tls-sni-cert-key", "service-account-key-file"}
)

PILLAR = {
    "ELASTICSEARCH_LOGGING_REPLICAS": "elasticsearch_replicas",
    "ETCD_IMAGE": "etcd_docker_tag",
    **{
        key: key.lower()
        for key in """
            ADMISSION_CONTROL CLUSTER_DNS_CORE_DNS DNS_REPLICAS ENABLE_CLUSTER_DNS ENABLE_CLUSTER_LOGGING
            ENABLE_CLUSTER_MONITORING ENABLE_CLUSTER_REGISTRY ENABLE_CLUSTER_UI ENABLE_DEFAULT_STORAGE_CLASS
            ENABLE_DNS_HORIZONTAL_AUTOSCALER ENABLE_L7_LOADBALANCING ENABLE_METRICS_SERVER ENABLE_NODE_LOGGING
            ENABLE_NODE_PROBLEM_DETECTOR ENABLE_POD_PRIORITY ENABLE_POD_SECURITY_POLICY ENABLE_RESCHEDULER
            ETCD_DOCKER_REPOSITORY ETCD_QUORUM_READ ETCD_VERSION FEDERATIONS_DOMAIN_MAP KUBE_DOCKER_REGISTRY
            KUBE_PROXY_DAEMONSET KUBE_UID LOGGING_DESTINATION PREPULL_E2E_IMAGES STORAGE_BACKEND STORAGE_MEDIA_TYPE
            TERMINATED_POD_GC_THRESHOLD
        """.split()  # noqa: SIM905
    },
}

# The names that agent/boot/legacy.py reads. Any other credential is kept, and sent to no machine.
NODE_CREDENTIALS = {
    "CA_CERT": "ca.crt",
    "KUBELET_CERT": "kubelet.crt",
    "KUBELET_KEY": "kubelet.key",
    "KUBELET_TOKEN": "kubelet-token",
    "KUBE_PROXY_TOKEN": "kube-proxy-token",
}
CREDENTIAL = re.compile(r"(.*_)?(CERT|KEY|TOKEN|PASSWORD|SECRET|CREDENTIALS?)|KUBE_USER|MANIFEST_URL_HEADER")

_REASONS = (
    (r"ENV_TIMESTAMP|KUBERNETES_MASTER|CLUSTER_NAME|TEST_CLUSTER", "it only describes the file"),
    (r"(SALT|KUBE_MANIFESTS)_TAR_(URL|HASH)", "to use the tree's pods, download it and name it under `manifests`"),
    (r"SERVER_BINARY_TAR_(URL|HASH)", "its digest is SHA-1; to keep that very tarball, name it under `artifacts`"),
    (r"NODE_TAGS|NODE_INSTANCE_PREFIX", "trustygen names its own machines; see that your firewall rules cover them"),
    (r"KUBE_IMAGE_TAG|KUBE_ADDON_REGISTRY|LOAD_IMAGE_COMMAND", "images come from the release tarball"),
    (
        r"(NETWORK_POLICY|NETWORK)_PROVIDER|OPENCONTRAIL_.*|KUBERNETES_CONFIGURE_CBR0",
        "nodes use kubenet, or alias ranges",
    ),
    (r"(KUBERNETES_)?CONTAINER_RUNTIME.*|RKT_.*", "the runtime follows from `os`"),
    (r"DOCKER_LOG_MAX_.*", "trustygen rotates Docker's logs; change that under components.docker.config"),
    (r"KUBELET_ARGS", "it is wiring that trustygen does itself; copy what else you need to components.kubelet.flags"),
    (
        r"(ENABLE_)?MANIFEST_URL|E2E_.*|SOFTLOCKUP_PANIC|NODE_PROBLEM_DETECTOR_.*|NODE_LOCAL_SSDS.*|VOLUME_PLUGIN_DIR"
        r"|ENABLE_CUSTOM_METRICS|ENABLE_.*_DETECTOR|ROTATE_CERTIFICATES|NETWORK_PROJECT_ID",
        "trustygen has no setting for it; a flag, or an entry of `pods` or `files`, can stand in",
    ),
    (
        r"MASTER_.*|KUBELET_APISERVER|ALLOCATE_NODE_CIDRS|MULTIZONE|(INITIAL_)?ETCD_.*|.*AUDIT.*|.*AUTOSCALER.*"
        r"|ENABLE_(GARBAGE_COLLECTOR|LEGACY_ABAC|DEPLOYMENTS|METADATA_AGENT|NVIDIA_GPU_DEVICE_PLUGIN)|FEDERATION.*"
        r"|CLUSTER_(REGISTRY_.*|SIGNING_DURATION)|KUBE_APISERVER_.*|SCHEDULING_.*|ADDON_MANAGER_.*|DNS_ZONE_NAME"
        r"|GCE_(API_ENDPOINT|GLBC_IMAGE)|(FLUENTD|HEAPSTER)_.*|.*PROMETHEUS_TO_SD.*|METADATA_AGENT_VERSION",
        "it configures the master or its add-ons, which stay as they are",
    ),
)


def reason_for(key: str) -> str:
    return next((why for pattern, why in _REASONS if re.fullmatch(pattern, key)), "trustygen does not know this key")


# Keys that kube-up always writes from this minor on.
FIRST_WRITTEN = (
    (9, "ENABLE_POD_SECURITY_POLICY"),
    (8, "ENABLE_PROMETHEUS_TO_SD"),
    (7, "ENABLE_APISERVER_ADVANCED_AUDIT"),
    (6, "ENABLE_DEFAULT_STORAGE_CLASS"),
    (5, "ENABLE_DNS_HORIZONTAL_AUTOSCALER"),
    (4, "ENABLE_RESCHEDULER"),
    (3, "ENABLE_NODE_PROBLEM_DETECTOR"),
    (2, "NON_MASQUERADE_CIDR"),
    (1, "NUM_MINIONS"),
)
