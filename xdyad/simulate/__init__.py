"""Simulated seas, smoke flows and attractors."""
