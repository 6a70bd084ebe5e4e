"""Clients of Cloud Storage and Compute Engine."""
