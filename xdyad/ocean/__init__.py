"""Labelled ocean data: recognition, the standard form, grids, tiles, labels and spectra."""
