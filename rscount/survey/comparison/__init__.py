"""Counted points against a layer of known objects: which are matched, new and missing."""
