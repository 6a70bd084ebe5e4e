"""The monitor's work with Node objects: this machine's own, and on a master those of all machines."""
