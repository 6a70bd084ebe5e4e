"""Names and paths shared by the generator, the machines and the cloud commands.

A machine's paths are compared as text, since they name no file on this computer.
"""

from __future__ import annotations

from collections.abc import Iterator

API_PORT = 6443
ADMISSION_PORT = 6444  # where nodes ask a master for their credentials
# Compute Engine's limit on a metadata value. That on all values, 512,000 bytes, leaves room for the rest of ours.
MAX_USER_DATA_BYTES = 262_144
MASTER_DISK_DEVICE_NAME = "master-pd"  # the guest sees /dev/disk/by-id/google-master-pd
MASTER_DISK_MOUNT = "/mnt/master-pd"

USER_DATA_KEY = "user-data"
KUBE_ENV_KEY = "kube-env"
SECRETS_KEY = "kube-secrets"

SCRIPTS = "/opt/trustygen"
SETTINGS = "/etc/trustygen"
STATE = "/var/lib/trustygen"
RUN = "/run/trustygen"
MANIFESTS = "/etc/kubernetes/manifests"
ADDONS = "/etc/kubernetes/addons"
PKI = "/etc/kubernetes/pki"
KUBELET_CONFIG = "/etc/kubernetes/kubelet.yaml"
KUBE_PROXY_CONFIG = "/etc/kubernetes/kube-proxy.yaml"
DOCKER_CONFIG = "/etc/docker/daemon.json"
SECCOMP_PROFILE = f"{SCRIPTS}/seccomp.json"
CONTAINERD_CONFIG = f"{SETTINGS}/containerd.toml"
DAEMON_CONFIGS = {"kubelet": KUBELET_CONFIG, "docker": DOCKER_CONFIG, "containerd": CONTAINERD_CONFIG}
KUBELET_KUBECONFIG = "/etc/kubernetes/kubelet.kubeconfig"
ENCRYPTION_CONFIG = f"{PKI}/encryption.json"
PROGRAM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
SYSTEMD_TARGET = "/etc/systemd/system/trustygen.target"
AGENT = f"{SCRIPTS}/agent.tar"
RELEASE_ENV = f"{SETTINGS}/release.env"
JOB_TABLE = f"{SETTINGS}/jobs.json"
ADDON_TABLE = f"{SETTINGS}/addons.json"
ARTIFACT_TABLE = f"{SETTINGS}/artifacts"
IMAGE_TABLE = f"{SETTINGS}/images"
POD_TABLE = f"{SETTINGS}/pods"
POOL_TABLE = f"{SETTINGS}/pools.json"
SYSCTL_TABLE = f"{SETTINGS}/sysctls"
SECRET_FILE_TABLE = f"{SETTINGS}/secret-files"
CA_CERTIFICATES = f"{SETTINGS}/ca-certificates.pem"
CREDENTIAL_PROVIDERS = f"{SETTINGS}/credential-providers.json"
CNI_TEMPLATE = f"{SETTINGS}/cni.json"
HELD_KUBE_PROXY = f"{SETTINGS}/kube-proxy.manifest"  # until the job kube-proxy installs it
HELD_ETCD = f"{SETTINGS}/etcd.manifest"  # with three masters, until the agent has found this one's place

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
POD_COMPONENTS = (*CONTROL_PLANE, "kube-proxy")
COMPONENTS = (*POD_COMPONENTS, "kubelet", "docker", "containerd")
PROGRAM_NAMES = {"docker": "dockerd"}  # of the components that are not named after their program

MASTER_GROUP = "master"
DEFAULT_POOL = "default"
MASTER_LABEL = "node-role.kubernetes.io/control-plane"  # also the key of the master's NoSchedule taint
NO_BALANCER_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
ROLE_LABEL = "trustygen.io/role"
POOL_LABEL = "trustygen.io/pool"
SPOT_LABEL = "trustygen.io/spot"


def node_group_name(pool: str) -> str:
    return "node" if pool == DEFAULT_POOL else f"node-{pool}"


def master_group_name(number: int) -> str:
    """The name of a master's group, which is also that of its etcd member."""
    return MASTER_GROUP if number == 1 else f"{MASTER_GROUP}-{number}"


def master_instance_name(cluster: str, number: int = 1) -> str:
    return f"{cluster}-{master_group_name(number)}"


def pool_base_name(cluster: str, pool: str) -> str:
    """A pool's managed group and the prefix of its machines; templates add `-` and a hash of 8 characters."""
    return f"{cluster}-pool-{pool}"


def network_tag(cluster: str, role: str) -> str:
    return f"{cluster}-{role}"


def unit_path(init: str, job: str) -> str:
    return f"/etc/init/{job}.conf" if init == "upstart" else f"/etc/systemd/system/{job}.service"


def command_path(daemon: str) -> str:
    return f"{SETTINGS}/{daemon}.command"


def user_command_path(job: str) -> str:
    return f"{SETTINGS}/jobs/{job}.command"


def local_ssd_names(count: int) -> list[str]:
    """The names of the local SSDs in /dev/disk/by-id, after `google-`."""
    return [f"local-nvme-ssd-{number}" for number in range(count)]


def is_within(path: str, *folders: str) -> bool:
    """Whether `path` is one of the folders, or lies under one."""
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def parents(path: str) -> Iterator[str]:
    """Yield the folders above `path`, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path
