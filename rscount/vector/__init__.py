"""Reading, writing and styling vector layers, and the point table."""
