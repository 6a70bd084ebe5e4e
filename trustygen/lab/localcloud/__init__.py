"""Strict local stand-ins for Google's servers. They carry rehearsals and tests."""
