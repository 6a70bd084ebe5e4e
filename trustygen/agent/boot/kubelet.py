"""Puts kubelet's programs in place, and clears away state that would keep it from starting."""

import glob
import os
import re

from ..base.machine import BIN, Machine
from ..base.system import log, read_bytes, read_text, remove, remove_tree, require
from . import artifacts


def link_programs(machine: Machine) -> None:
    artifacts.link_programs(machine, BIN, "kubernetes")
    artifacts.link_programs(machine, machine["CNI_BIN"], "cni")


def check_program(machine: Machine) -> None:
    require(["kubelet", "--version"], "artifact-unusable", "kubelet does not run here")


def drop_empty_credentials(machine: Machine) -> None:
    """kubelet does not flush its credentials, so a power cut can leave them empty. It then joins afresh."""
    folder = machine.path(machine["KUBELET_CERT_DIR"])
    groups = [[folder + "/kubelet.crt", folder + "/kubelet.key"], [machine.path(machine["KUBELET_KUBECONFIG"])]]
    for paths in groups + [[path] for path in glob.glob(folder + "/kubelet-*-current.pem")]:
        for path in [] if all(map(read_bytes, paths)) else paths:
            remove(path)


def forget_former_cluster(machine: Machine) -> None:
    log("the CA has changed: joining afresh")
    folder = machine.path(machine["KUBELET_CERT_DIR"])
    for path in glob.glob(folder + "/kubelet*") + [folder + "/bootstrapping"]:
        remove_tree(path)
    remove(machine.path(machine["KUBELET_KUBECONFIG"]))
    os.sync()


def drop_stale_state(machine: Machine) -> None:
    """kubelet exits on a state file of another policy, or of other reserved resources."""
    last_lines = "\n".join(read_text(machine.path("/var/log/kubelet.log"), 200000).splitlines()[-20:])
    was_refused = re.search("remove policy state file|manager checkpoint file", last_lines)
    for manager in ("cpu", "memory"):
        path = machine.path(machine["KUBELET_ROOT"], manager + "_manager_state")
        policy = '"policyName":"{}"'.format(machine[manager.upper() + "_MANAGER_POLICY"])
        if os.path.exists(path) and (was_refused or policy not in read_text(path)):
            log("removing {}, which kubelet's present settings contradict".format(path))
            remove(path)
