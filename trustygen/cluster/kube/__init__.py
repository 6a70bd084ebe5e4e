"""A small client for the Kubernetes API."""
