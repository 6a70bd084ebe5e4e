"""Helps tests that start a real API server."""

from trustygen.cluster.kube.client import KubeError


def is_serving(kube):
    try:
        kube.text("/readyz")
    except KubeError:
        return False
    return True
