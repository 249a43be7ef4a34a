"""From labelled images to batches of augmented crops."""
