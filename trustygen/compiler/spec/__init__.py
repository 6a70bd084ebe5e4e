"""Reads spec files into a typed Cluster."""
