"""Why a machine cannot install a release, or update to one."""

from trustygen.findings import Code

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
    cure="See the message: a webhook may refuse the changes, another master be down, or --root-ca-file name an old CA.",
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

# The codes with which a machine reports that a grant has not taken effect yet.
AWAITING_GRANT = (RELEASE_DENIED.name, DOWNLOAD_DENIED.name)
