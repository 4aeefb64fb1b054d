"""Archives, prepared stores and exports."""
