"""Applies the add-ons at each boot and update, and keeps them true in between."""
