"""A raster as model-ready pixels: bands, mask, stretch, ground size and georeference."""
