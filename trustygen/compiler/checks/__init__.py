"""Offline checks for mistakes that would keep a machine from booting or working."""
