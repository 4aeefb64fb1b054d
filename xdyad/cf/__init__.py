"""What a Dataset means: its variables, units, dates, grid and forecast layout."""
