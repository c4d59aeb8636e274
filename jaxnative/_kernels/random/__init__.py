"""Random bits, and the variates made from them."""
