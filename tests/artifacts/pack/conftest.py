"""Small real programs in place of Kubernetes' large ones."""

import shutil
import subprocess

import pytest

from trustygen.artifacts.pack.image import Tree
from trustygen.compiler.downloads import KUBERNETES_IMAGES

SOURCE = """
#include <stdio.h>
int main(void) { puts(ANSWER); return 0; }
"""


@pytest.fixture(scope="session")
def compile_program(tmp_path_factory):
    compiler = shutil.which("cc")
    if not compiler:
        pytest.skip("needs a C compiler")
    folder, made = tmp_path_factory.mktemp("programs"), {}

    def compile_to(path, answer):
        if answer not in made:
            made[answer] = folder / str(len(made))
            command = [compiler, "-xc", "-", f'-DANSWER="{answer}"', "-o", made[answer]]
            subprocess.run(command, input=SOURCE, text=True, check=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(made[answer], path)

    return compile_to


@pytest.fixture
def binaries(tmp_path, compile_program):
    folder = tmp_path / "binaries"
    for name in ("kubelet", "kubectl", "kubeadm", "etcd", "etcdctl", "coredns", *KUBERNETES_IMAGES):
        compile_program(folder / "bin" / name, "Kubernetes v1.23.6")
    for name in ("loopback", "ptp", "host-local"):
        compile_program(folder / "lib/cni" / name, "plugin")
    return folder


@pytest.fixture
def rootfs(tmp_path, compile_program):
    """This machine's C library, and iptables behind absolute links, as Debian has it."""
    root = tmp_path / "rootfs"
    for mode in ("nft", "legacy"):
        compile_program(root / f"usr/sbin/xtables-{mode}-multi", mode)
        (root / f"usr/sbin/iptables-{mode}").symlink_to(f"xtables-{mode}-multi")
    (root / "etc/alternatives").mkdir(parents=True)
    (root / "etc/alternatives/iptables").symlink_to("/usr/sbin/iptables-nft")
    (root / "usr/sbin/iptables").symlink_to("/etc/alternatives/iptables")
    compile_program(root / "usr/bin/catatonit", "pause")
    tree = Tree(root.parents[-1])
    tree.add_program("/bin/busybox", compile_program(tmp_path / "busybox", "sh wget"))
    subprocess.run(["tar", "-x", "-C", root], input=b"".join(tree.layer().chunks()), check=True)
    return root
