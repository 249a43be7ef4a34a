"""Labelled imagery: one reader a layout, all giving the same type, and the splits."""
