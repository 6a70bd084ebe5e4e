"""Checks of the components' flags, feature gates and configuration files."""
