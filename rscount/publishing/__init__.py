"""Putting outputs in place whole, without replacing an input or a person's work."""
