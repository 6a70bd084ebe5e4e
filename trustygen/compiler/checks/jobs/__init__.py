"""Checks of upstart jobs and systemd units."""
