"""Forecasts that need no network: climatology, persistence, and the blend of the two."""
