"""Plans for the saltbase trees of Kubernetes 1.1 to 1.9, and for nodes of a master that is not ours."""
