"""Updates the running machine in place, and rolls it back if its gate then fails."""
