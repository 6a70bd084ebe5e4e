"""What machines report about themselves: `trustygen status` and `trustygen logs`."""
