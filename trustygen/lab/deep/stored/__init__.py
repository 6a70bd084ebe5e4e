"""Tries a build on data that is already stored: that of an earlier build, or a backup."""
