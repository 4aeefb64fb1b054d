"""Whole-region forecasts: stitching, the check against the past, ensembles, CF output."""
