"""Takes a running cluster to the spec's system and version. Each step is an `up` of a variant of the spec."""
