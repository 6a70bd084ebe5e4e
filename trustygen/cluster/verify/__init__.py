"""Tests a running cluster through its API: `trustygen verify`."""
