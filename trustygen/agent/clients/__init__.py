"""Clients of what the agent talks to: the metadata server, Google, the init system, the runtime and the API."""
