"""Matching found points to labels, and the metrics of that."""
