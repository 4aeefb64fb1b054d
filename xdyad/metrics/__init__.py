"""Scores as functions of statistics that add over chunks. A new metric goes in table.py."""
