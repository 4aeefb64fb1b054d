"""ValiDyna."""
