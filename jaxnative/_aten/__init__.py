"""Which op computes each of ATen's overloads, as data."""
