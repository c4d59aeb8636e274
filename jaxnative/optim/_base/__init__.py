"""What every optimizer shares: the base class, and its adapter to Optax."""
