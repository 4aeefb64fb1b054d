"""A trained network with its metadata and file, and the rollout."""
