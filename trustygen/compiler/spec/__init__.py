"""From spec files to a typed Cluster."""
