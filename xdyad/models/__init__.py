"""Networks, their registry and their file."""
