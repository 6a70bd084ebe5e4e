"""Looks after etcd's members, one or three. Only masters get this package."""
