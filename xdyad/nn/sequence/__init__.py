"""Networks for short windows of a low-dimensional trajectory."""
