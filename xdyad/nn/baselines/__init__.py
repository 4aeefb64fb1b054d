"""The networks that the DyAd paper compares itself with, and the Fourier neural operator."""
