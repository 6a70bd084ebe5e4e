"""The gate: whether the runtime, kubelet and the static pods are healthy."""
