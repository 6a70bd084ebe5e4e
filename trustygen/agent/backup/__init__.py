"""Backups of etcd in the bucket, and their restore."""
