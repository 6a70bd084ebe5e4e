"""The cluster's keys, certificates and join token."""
