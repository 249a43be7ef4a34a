"""The DINOv2 teacher: it learns from the labels, then labels the ground that has none."""
