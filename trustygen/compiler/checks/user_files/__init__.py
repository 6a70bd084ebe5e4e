"""Checks of the entries under `files`."""
