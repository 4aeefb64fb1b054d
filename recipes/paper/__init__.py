"""The DyAd paper's experiments: `python -m recipes.paper CONFIG`."""
