"""The steps that make a Sea of a user's Dataset. admission.py gives their order."""
