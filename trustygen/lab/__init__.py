"""Tries a build on the user's Linux: the deep check, rehearsals, and the local cloud."""
