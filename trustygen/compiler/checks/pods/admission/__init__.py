"""Checks that kubelet would admit a machine's static pods."""
