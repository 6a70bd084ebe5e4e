"""Looks after etcd on a master: its data, its members and its quota."""
