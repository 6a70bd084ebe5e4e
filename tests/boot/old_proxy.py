"""An old kube-proxy needs a privileged pod, which a rehearsal leaves out. Its command can still run on the guest."""

import shlex

from tests.output import plan_of
from trustygen.compiler.pipeline import load_cluster


def run_kube_proxy(cluster):
    """With the flags and the kubeconfig that its pod would have. The node's kubelet is hyperkube, so it is both."""
    plan = plan_of(load_cluster((cluster.folder / "cluster.yaml",))[0], "default")
    (pod,) = (pod for pod in plan.pods if pod.component == "kube-proxy")
    command = pod.document.data["spec"]["containers"][0]["command"]
    words = shlex.split(command[-1]) if command[0] == "/bin/sh" else command
    # The connection tracker's size is the host's own setting.
    flags = shlex.join([*(word for word in words if word.startswith("--")), "--conntrack-max-per-core=0"])
    link = "ln -s /opt/kubernetes/bin/kubelet /run/kube-proxy"
    cluster.sh("node", f"{link} && setsid --fork /run/kube-proxy {flags} </dev/null >/run/kube-proxy.log 2>&1")
