"""From a Cluster to what each group of machines holds and runs."""
