"""What all parts of the agent share: the machine's settings, files, processes and records."""
