"""upstart jobs and systemd units."""
