"""Makes, changes and reads a cluster through Google's APIs and the Kubernetes API."""
