"""Why a machine with its release in place is not ready, and what its monitor warns of."""

from trustygen.findings import Code

# The gate
RUNTIME_DOWN = Code(
    "runtime-down",
    cause="Docker or containerd did not list its containers within deadlines.runtime.",
    cure="Read the message and the runtime's log. The monitor goes on restarting it.",
)
RUNTIME_CRASH_LOOP = Code(
    "runtime-crash-loop",
    cause="Docker or containerd was started three times without becoming healthy.",
    cure="Correct what the message names, most often under components.docker or components.containerd.",
)
RUNTIME_UNUSABLE = Code(
    "runtime-unusable",
    cause="containerd runs, but its CRI plugin is disabled or failed to load.",
    cure="The message has containerd's own reason. Correct components.containerd.",
)
KUBELET_DOWN = Code(
    "kubelet-down",
    cause="kubelet did not become healthy within deadlines.kubelet.",
    cure="Read the message and /var/log/kubelet.log. The monitor goes on restarting it.",
)
KUBELET_CRASH_LOOP = Code(
    "kubelet-crash-loop",
    cause="kubelet was started three times without becoming healthy.",
    cure="Correct what the message names, most often under components.kubelet.",
)
POD_REFUSED = Code(
    "pod-refused",
    cause="kubelet cannot read a static pod's manifest, or does not admit the pod.",
    cure="The message has kubelet's reason. Correct the manifest, or use a larger machine.",
)
POD_CANNOT_START = Code(
    "pod-cannot-start",
    cause="The runtime cannot start a container of the control plane or kube-proxy.",
    cure="Check the component's image and command.",
)
POD_CRASH_LOOP = Code(
    "pod-crash-loop",
    cause="A container of the control plane or kube-proxy keeps exiting, with all that it needs in place.",
    cure="Correct what the message names, most often a flag under `components`.",
)
POD_UNHEALTHY = Code(
    "pod-unhealthy",
    cause="A static pod did not become healthy within deadlines.pods. For a user's pod, this is a warning.",
    cure="Read the pod's log lines in `trustygen status`.",
)

# Reported beside the gate
NODE_MISSING = Code(
    "node-missing",
    cause="The master admits the machine, but kubelet has not registered its Node within deadlines.pods.",
    cure="Read /var/log/kubelet.log. The monitor goes on restarting kubelet.",
)
NODE_NOT_READY = Code(
    "node-not-ready",
    cause="The machine has passed its gate, but its Node has not been Ready for deadlines.pods.",
    cure="The message has kubelet's reason. With network.cni: none, a Node is Ready only once your network runs on it.",
)
NODE_NOT_INITIALIZED = Code(
    "node-not-initialized",
    cause="With cloud_provider: external, no cloud controller has lifted the Node's taint within deadlines.pods.",
    cure="Put one under `addons`. If it is there, `trustygen status` shows its pods; check the master's roles.",
)
MASTER_UNREACHABLE = Code(
    "master-unreachable",
    cause="The machine has passed its gate, but has not reached the API server for deadlines.pods.",
    cure="If the masters are well, look at firewall rules, routes and your own jobs. The machine keeps trying.",
)
WRITE_REFUSED = Code(
    "write-refused",
    cause="The master has passed its gate, but its API server has refused or lost every write for deadlines.pods.",
    cure="The message has the API server's reason: look at etcd's disk, and at admission webhooks.",
)
CERTIFICATE_EXPIRED = Code(
    "certificate-expired",
    cause="A certificate on the machine has ended, so new connections with it fail.",
    cure="Machines renew their own, once a master answers: see kube-update's log. For a CA, run `secrets rotate`.",
)
KUBELET_UNREACHABLE = Code(
    "kubelet-unreachable",
    cause="The master cannot reach this machine's kubelet, so `kubectl logs` and `exec` fail.",
    cure="Check kubelet's `address` and `port`, and the firewall rules between the master and this machine.",
)

# The monitor's warnings
REPAIRED = Code(
    "repaired",
    cause="The monitor has lately put back a file or a route of the release that was deleted or changed.",
    cure="Make lasting changes in the spec. To try one by hand, run `/opt/trustygen/pause.sh 15m` first.",
)
ADDON_LEFT = Code(
    "addon-left",
    cause="A Namespace, definition or volume has left the spec. Pruning never removes those.",
    cure="Delete it with kubectl, when nothing needs it any more.",
)
ADDON_RESTORED = Code(
    "addon-restored",
    cause="An object of an add-on was deleted or changed in the cluster, and the master has put it back.",
    cure="Make the change in the spec. To try one by hand for a while, run pause.sh on the masters.",
)
RESTARTED = Code(
    "restarted",
    cause="The monitor has lately restarted something that ran but did not answer.",
    cure="Nothing, if it stays rare. Otherwise read that part's log.",
)
FLAPPING = Code(
    "flapping",
    cause="Something has restarted monitor.flap_restarts times within monitor.flap_window.",
    cure="Read its log, and look for a lack of memory or disk.",
)
MONITOR_PAUSED = Code(
    "monitor-paused",
    cause="An operator has told the monitor to restart nothing for a while.",
    cure="Wait, or run `/opt/trustygen/pause.sh off` on the machine.",
)
SWAP_ON = Code(
    "swap-on",
    cause="Swap is on, and kubelet refuses to start with it.",
    cure="Run `swapoff -a`, and remove whatever turned it on.",
)
DISK_FILLING = Code(
    "disk-filling",
    cause="A disk is at least monitor.disk_warning_percent full.",
    cure="Free some space, or enlarge the disk.",
)
DISK_NOT_GROWN = Code(
    "disk-not-grown",
    cause="The master disk was enlarged, and resize2fs could not grow its file system. The monitor keeps trying.",
    cure="Mend what the message names, or reboot the master.",
)
CERTIFICATE_EXPIRING = Code(
    "certificate-expiring",
    cause="A certificate on the machine is overdue for renewal, or a CA ends within monitor.certificate_warning_days.",
    cure=CERTIFICATE_EXPIRED.cure,
)
