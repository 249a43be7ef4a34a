"""The GeoPackage of a review: its design, and reading and writing its layers."""
