"""Downloads, finds, packs and mirrors programs and images on the user's computer."""
