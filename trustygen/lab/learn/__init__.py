"""Makes flag tables by probing real binaries, for `trustygen learn`."""
