"""Networks and their layers. Tensors only."""
