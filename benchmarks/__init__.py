"""Times jaxnative beside PyTorch and stock JAX. Run it with ``make bench``."""
