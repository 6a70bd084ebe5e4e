"""Finds at build time what would kill a machine."""
