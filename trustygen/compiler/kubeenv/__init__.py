"""Turns the kube-env of a kube-up cluster into a spec and its secrets."""
