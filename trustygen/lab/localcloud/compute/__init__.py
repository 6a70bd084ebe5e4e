"""A stand-in for Compute Engine's API."""
