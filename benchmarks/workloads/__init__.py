"""One module for each family of ops. Each has a list ``WORKLOADS``."""
