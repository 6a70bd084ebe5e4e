"""The secrets folder: the cluster's CAs and keys, and the user's own secrets."""
