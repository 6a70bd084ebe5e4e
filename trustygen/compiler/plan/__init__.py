"""Plans what each group of a Cluster's machines holds and runs."""
