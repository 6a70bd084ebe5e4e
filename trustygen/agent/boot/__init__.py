"""The steps that take a machine from its installed release to a Node. Every boot and every update runs them."""
