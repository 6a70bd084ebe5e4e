"""Clients of Cloud Storage and Compute Engine, and the form of our metadata."""
