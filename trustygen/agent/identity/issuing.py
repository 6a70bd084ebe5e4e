"""The certificates that a master issues to itself and to nodes, and the files that its programs then read."""

from ..base.keyring import AUTHORITIES, CROSS_SIGNED, ISSUE, Keyring
from . import openssl
from .openssl import CLIENT, SERVER, Profile

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    Profiles = dict[str, tuple[str, Profile]]  # by the name of the files: the CA that signs, and what it says

OF_EVERY_MACHINE = ("kubelet", "kube-proxy")
ADMISSION_CERTIFICATE = "admission.crt"  # with the key apiserver.key


def machine_profiles(name: str, address: str, is_legacy: bool = False) -> "Profiles":
    """kubelet has one certificate as client and as server. Old saltbase trees know only the user `kubelet`."""
    user = "kubelet" if is_legacy else "system:node:" + name
    return {
        "kubelet": ("ca", Profile(user, "system:nodes", (CLIENT, SERVER), (name, address))),
        "kube-proxy": ("ca", Profile("system:kube-proxy")),
    }


def control_plane_profiles(settings: "Mapping[str, str]") -> "Profiles":
    """The clients' names are those that Kubernetes' default RBAC binds."""
    api_names = settings["API_NAMES"].split() + settings["BALANCER_ADDRESS"].split()
    return {
        "apiserver": ("ca", Profile("kube-apiserver", "", (SERVER,), api_names)),
        "apiserver-kubelet-client": ("ca", Profile("kube-apiserver-kubelet-client", "system:masters")),
        "kube-controller-manager": ("ca", Profile("system:kube-controller-manager")),
        "kube-scheduler": ("ca", Profile("system:kube-scheduler")),
        "addon-manager": ("ca", Profile("addon-manager", "system:masters")),
        # etcd's gateway is a client of etcd itself.
        "etcd-server": ("etcd-ca", Profile("etcd", "", (CLIENT, SERVER), settings["ETCD_NAMES"].split())),
        "apiserver-etcd-client": ("etcd-ca", Profile("kube-apiserver-etcd-client")),
        "front-proxy-client": ("front-proxy-ca", Profile("front-proxy-client")),
    }


def sign(keyring: Keyring, profile: "tuple[str, Profile]", request: bytes, now: float, seconds: int) -> bytes:
    authority = keyring.files[profile[0] + ".key"], keyring.files[profile[0] + ".crt"]
    return openssl.sign(request, profile[1], authority, now, seconds)


def issue(keyring: Keyring, profiles: "Profiles", now: float, seconds: int) -> "dict[str, bytes]":
    """A new key and certificate for each profile."""
    files = {}
    for name, profile in profiles.items():
        if profile[0] + ".key" in keyring.files:
            files[name + ".key"], request = openssl.new_request()
            files[name + ".crt"] = sign(keyring, profile, request, now, seconds)
        else:  # a master disk of trustygen 0.2 lacks two CAs' keys, and has these certificates instead
            files.update((name + suffix, keyring.files[name + suffix]) for suffix in (".key", ".crt"))
    return files


def master_files(keyring: Keyring, issued: "Mapping[str, bytes]") -> "dict[str, bytes]":
    """A master's PKI folder, but for the file of encrypt_secrets."""
    files = dict(issued)
    files.update((name, keyring.trusted(name)) for name in [name + ".crt" for name in AUTHORITIES] + ["sa.pub"])
    files.update((name, keyring.files[name]) for name in ("ca.key", "sa.key"))
    files["signing-ca.crt"] = keyring.files["ca.crt"]  # the controller manager refuses a bundle
    # With this in the chain, nodes and pods that know only the former CA accept the new one.
    cross_signed = keyring.files.get(CROSS_SIGNED, b"")
    # openssl 1.0.1 fails on it, however, once it knows only the new one.
    files[ADMISSION_CERTIFICATE] = issued["apiserver.crt"] + (cross_signed if keyring.phase == ISSUE else b"")
    for name in ("apiserver.crt", "apiserver-kubelet-client.crt"):
        files[name] += cross_signed
    return files
