"""Clients of Google's APIs, and the form of our metadata."""
