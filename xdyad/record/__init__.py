"""A user's Dataset in standard form, and the way back."""
