"""Turns plans into bytes. Each format is quoted in one place."""
