"""The local page on which a person checks a review, and learns and counts from it."""
