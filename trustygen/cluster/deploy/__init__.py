"""Brings a build to machines: its releases to the bucket, and its metadata to an instance."""
