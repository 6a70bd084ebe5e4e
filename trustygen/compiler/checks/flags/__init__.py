"""Flags, feature gates and configuration files of the components."""
