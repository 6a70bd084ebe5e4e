"""From structured values to bytes. Each format is quoted in one place."""
