"""Why a machine fails or warns: the codes that the scripts and the agent report, and those that their reader adds."""

from __future__ import annotations

from trustygen.findings import Code

# Installing a release
METADATA_UNREACHABLE = Code(
    "metadata-unreachable",
    cause="The metadata server did not answer within deadlines.metadata.",
    cure="The machine keeps trying. If it lasts, look for a firewall rule or proxy setting in the image.",
)
RELEASE_UNAVAILABLE = Code(
    "release-unavailable",
    cause="The machine cannot fetch the release that its kube-env names.",
    cure="Set gce.bucket and run `trustygen stage`. If the bucket does not answer, check gce.egress and host.proxy.",
)
RELEASE_DENIED = Code(
    "release-denied",
    cause="Cloud Storage does not let the machine read the release that its kube-env names.",
    cure="Give it a service account that may read the bucket's objects, and a scope for storage. It keeps trying.",
)
RELEASE_CORRUPT = Code(
    "release-corrupt",
    cause="The release tarball is not the one that kube-env names, or cannot be unpacked.",
    cure="Run `trustygen stage` again; if the object was changed, delete it first.",
)
SECRETS_MISSING = Code(
    "secrets-missing",
    cause="The machine lacks its secrets. A master gets them sealed to a key that it makes at its first boot.",
    cure="Run `trustygen up` or `trustygen inject` again.",
)
OPENSSL_FAILED = Code(
    "openssl-failed",
    cause="openssl, with which keys and certificates are made and read, is missing or has failed.",
    cure="Install openssl 1.0.1 or later, and see that the temporary folder has room.",
)
KEYS_UNSETTLED = Code(
    "keys-unsettled",
    cause="After a change of keys, Secrets, tokens or pods are still under the earlier ones. The machine keeps trying.",
    cure="See the message: a webhook may refuse the changes, or another master be down.",
)
KEYS_ROTATING = Code(
    "keys-rotating",
    cause="The masters are part of the way through `secrets rotate`, or through turning encrypt_secrets on.",
    cure="Run `trustygen up`, which carries it to the end. With `inject`, `secrets rotate` names the next step.",
)
MACHINE_REFUSED = Code(
    "machine-refused",
    cause="A master has refused to give a machine credentials, for the reason in the message.",
    cure="If the machine is yours, put it in a pool or enrol it with `trustygen inject`. Otherwise find out who asked.",
)
SECRETS_MISMATCH = Code(
    "secrets-mismatch",
    cause="The secrets in the metadata do not belong to the CA that the machine already holds.",
    cure="Use the secrets folder that made this cluster.",
)
TOOL_MISSING = Code(
    "tool-missing",
    cause="The image lacks a program that the machine needs.",
    cure="Use an image that has the program that the message names.",
)
PYTHON_MISSING = Code(
    "python-missing",
    cause="The image has no python3 of 3.4 or later with its whole standard library, which the agent needs.",
    cure="Use an image with the package python3. A running machine stays on the release that it has.",
)
FILE_UNWRITABLE = Code(
    "file-unwritable",
    cause="A file of the release cannot be written: its path is a folder, or its file system is read-only or full.",
    cure="Correct the entry under `files` that the message names.",
)
HOST_SETUP_FAILED = Code(
    "host-setup-failed",
    cause="A kernel module, sysctl, CA certificate, mount or firewall rule could not be set up.",
    cure="The message names it. Check `host` in the spec, and the image's kernel.",
)
POD_RANGE_MISSING = Code(
    "pod-range-missing",
    cause="The instance has no range of pod addresses.",
    cure="Give its network interface an alias range from network.pods, as `trustygen up` does.",
)
MASTER_ADDRESS_MISMATCH = Code(
    "master-address-mismatch",
    cause="The master's internal address is not master.address.",
    cure="Create the instance with that address, or correct the spec.",
)
MASTER_DISK_MISSING = Code(
    "master-disk-missing",
    cause="No disk with the device name master-pd appeared within deadlines.disk.",
    cure="Attach it. The machine keeps looking, and goes on when it appears.",
)
MASTER_DISK_FOREIGN = Code(
    "master-disk-foreign",
    cause="The master disk holds a partition table or data that is not this cluster's. It was not touched.",
    cure="Attach the right disk or an empty one.",
)
MASTER_DISK_FAILED = Code(
    "master-disk-failed",
    cause="The master disk could not be checked, formatted or mounted.",
    cure="Read the message, and repair the disk or restore a snapshot.",
)
ETCD_DATA_LOST = Code(
    "etcd-data-lost",
    cause="This master has held a cluster, and etcd's data is gone or is another cluster's.",
    cure="Attach the right disk, or run `trustygen backup restore`. To start empty, delete the two files named.",
)
VERSION_SKEW = Code(
    "version-skew",
    cause="The master was booted with an older Kubernetes than the data on its disk has seen, or with a minor skipped.",
    cure="Inject a release of the version that the message names, or of the next minor.",
)
DOWNLOAD_FAILED = Code(
    "download-failed",
    cause="No mirror delivered an artifact within deadlines.download.",
    cure="The machine keeps trying. Check gce.egress and the artifact's addresses.",
)
DOWNLOAD_DENIED = Code(
    "download-denied",
    cause="Every mirror that answers refuses an artifact, or does not have it.",
    cure="Run `trustygen stage`, and check the addresses and the service account's access to the bucket.",
)
DIGEST_MISMATCH = Code(
    "digest-mismatch",
    cause="A mirror delivered other bytes than the artifact's digest stands for, and none delivered the right ones.",
    cure="Correct the digest or the address under `artifacts`, or stage the artifact again.",
)
CERTIFICATE_UNTRUSTED = Code(
    "certificate-untrusted",
    cause="The image cannot verify a mirror's certificate. An old image's list of CAs may be out of date.",
    cure="Add the CA to host.ca_certificates, update the image's ca-certificates, or stage the artifact.",
)
ARTIFACT_UNUSABLE = Code(
    "artifact-unusable",
    cause="An artifact has the right digest, but not the expected content.",
    cure="Check that `artifacts` names the right kind of archive, for linux/amd64.",
)
IMAGE_LOAD_FAILED = Code(
    "image-load-failed",
    cause="The runtime did not accept an image archive.",
    cure="Check the archive, and the free space on the boot disk.",
)
KUBE_PROXY_DOWN = Code(
    "kube-proxy-down",
    cause="kube-proxy did not come up.",
    cure="Read its log lines in `trustygen status`, and check components.kube-proxy.",
)
ADDONS_FAILED = Code(
    "addons-failed",
    cause="The API server refuses an object of an add-on, a hook has failed, or what it waits for has not come.",
    cure="Correct the add-on that the message names. The master keeps trying.",
)
JOIN_REFUSED = Code(
    "join-refused",
    cause="The master does not admit this machine, or the machine does not trust the master.",
    cure="See the message. Run `trustygen up`, or `trustygen inject` for the master and then for the node.",
)
UPDATE_REFUSED = Code(
    "update-refused",
    cause="A running machine cannot take the new release in place, and stays on its old one.",
    cure="Read the message: mend the release, or replace the machine.",
)
UPDATE_ROLLED_BACK = Code(
    "update-rolled-back",
    cause="The machine failed its gate with the new release or secrets, and went back to the old ones.",
    cure="Mend what the message names. `up` or `inject` then tries again, also if the spec has not changed.",
)
JOB_FAILED = Code(
    "job-failed",
    cause="A task under `jobs` ended with an error. For a service that keeps exiting, this is a warning.",
    cure="The message has the end of its log, /var/log/NAME.log. The machine keeps trying.",
)
STEP_FAILED = Code(
    "step-failed",
    cause="A step ended with an error that has no code of its own.",
    cure="The message has the end of the step's log, /var/log/STEP.log.",
)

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

# Found by reading reports, or the lack of them
MACHINE_STOPPED = Code("machine-stopped", cause="The instance is stopped or suspended.", cure="Start it.")
NO_REPORT = Code(
    "no-report",
    cause="The instance runs, and has published no report since it started.",
    cure="Read its serial console with `trustygen logs`. The image must run cloud-init on the key user-data.",
)
HEARTBEAT_STOPPED = Code(
    "heartbeat-stopped",
    cause="The machine's last report is more than three heartbeats old.",
    cure="Read its serial console with `trustygen logs`, and reset it if it hangs. Check your own clock too.",
)
REPORT_UNREADABLE = Code(
    "report-unreadable",
    cause="The machine's report is damaged, or of a newer format.",
    cure="Upgrade trustygen, or wait for the next heartbeat to replace the report.",
)
WAIT_TIMED_OUT = Code(
    "wait-timed-out",
    cause="A machine was still on its way when the time ran out.",
    cure="`trustygen status --wait` goes on waiting; `trustygen logs` collects the evidence.",
)

# Backups
BACKUP_FAILED = Code(
    "backup-failed",
    cause="The master could not save a snapshot of etcd, or could not write, list or delete backups in the bucket.",
    cure="Mend what the message names, then run `trustygen backup now`. The master tries again by itself too.",
)
BACKUP_OVERDUE = Code(
    "backup-overdue",
    cause="The newest backup is more than twice as old as master.backup.every.",
    cure="Run `trustygen backup now`, which says what stands in the way.",
)
BACKUP_DAMAGED = Code(
    "backup-damaged",
    cause="A backup has been cut short, changed or renamed since the master wrote it.",
    cure="Restore another from `trustygen backup list`.",
)
BACKUP_FOREIGN = Code(
    "backup-foreign",
    cause="A backup was made with another CA, or its Secrets with another key, than this cluster has.",
    cure="Use the spec and the secrets folder of the cluster that made it, or restore another backup.",
)
BACKUP_TOO_NEW = Code(
    "backup-too-new",
    cause="A backup is of a newer Kubernetes, etcd or format than would have to read it.",
    cure="Upgrade what the message names, or restore an earlier backup.",
)
RESTORE_FAILED = Code(
    "restore-failed",
    cause="The master could not finish a restore. Any data that it replaced is in /mnt/master-pd/replaced.",
    cure="Mend what the message names, and run the command again.",
)
RESTORE_STALE_CLIENTS = Code(
    "restore-stale-clients",
    cause="The restored etcd had never been compacted, so clients were not told to read everything again.",
    cure="Reboot or replace the nodes.",
)

# Three masters
ETCD_NO_QUORUM = Code(
    "etcd-no-quorum",
    cause="This master's etcd reaches no other member, so its API cannot serve. The machine itself may be sound.",
    cure="Bring a second master back with `trustygen up`. If two disks are lost, run `trustygen backup restore`.",
)
ETCD_CANNOT_JOIN = Code(
    "etcd-cannot-join",
    cause="This master has no data yet. Joining takes a quorum of the others, and founding takes all three masters.",
    cure="Mend the master that the message names. It keeps trying, and never starts a second cluster.",
)
ETCD_SPLIT = Code(
    "etcd-split",
    cause="Two masters serve different clusters, and neither is known to be the later one.",
    cure="Delete the wrong master with its disk, and run `trustygen up`.",
)
ETCD_HAS_PEERS = Code(
    "etcd-has-peers",
    cause="The master was booted with master.count: 1, and the data on its disk still counts on other members.",
    cure="Run `trustygen up` with master.count: 3, and shrink the cluster while it runs.",
)
ETCD_QUOTA_FULL = Code(
    "etcd-quota-full",
    cause="etcd's database has reached its quota, and refuses writes. The masters compact and defragment it.",
    cure="If this lasts, raise components.etcd.flags.quota-backend-bytes and run `trustygen up`.",
)
ETCD_QUOTA_FILLING = Code(
    "etcd-quota-filling",
    cause="What etcd holds takes four fifths of its quota, or more.",
    cure="Delete objects, or raise components.etcd.flags.quota-backend-bytes.",
)

BY_NAME = {code.name: code for code in list(globals().values()) if isinstance(code, Code)}


def known(name: str | None) -> Code:
    """A report can hold any word; only ours become findings' codes."""
    return BY_NAME.get(name or "", STEP_FAILED)
