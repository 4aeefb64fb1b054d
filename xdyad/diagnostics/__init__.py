"""Results that need no model."""
