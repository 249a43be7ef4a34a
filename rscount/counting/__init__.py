"""From pixels to points: the tiler, the runtime, decoding and merging."""
