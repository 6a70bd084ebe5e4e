"""Reads what machines report, and tests a running cluster."""
