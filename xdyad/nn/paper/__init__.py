"""The DyAd of Wang, Walters and Yu (2022), and our own for its smoke flows."""
