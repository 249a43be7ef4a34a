"""Small things that every package may use. Nothing here knows of imagery."""
