"""Boots a build in a local sandbox."""
