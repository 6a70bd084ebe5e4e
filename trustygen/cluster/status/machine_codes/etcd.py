"""What can go wrong with backups, and with etcd's members and quota."""

from trustygen.findings import Code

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
