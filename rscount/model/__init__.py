"""The model file, its card and its architecture. Nothing here needs torch."""
