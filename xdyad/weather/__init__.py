"""Read the weather, and infer how a sea responds to it."""
