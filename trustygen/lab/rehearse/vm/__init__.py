"""Guests that are virtual machines, run by QEMU."""
