"""From labelled imagery to a model file."""
