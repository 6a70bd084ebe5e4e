"""Judges, heals and reports on the machine."""
