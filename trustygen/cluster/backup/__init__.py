"""The work behind `trustygen backup`. The master's side is in trustygen/agent/backup."""
