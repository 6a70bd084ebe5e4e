"""kubelet's admission of a machine's static pods."""
