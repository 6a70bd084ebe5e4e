"""Reads a saltbase tree and renders it as Salt would."""
