"""The DyAd of Wang, Walters and Yu (2022), its baselines, and our own for its smoke flows."""
