"""ATen's internal and test operators."""
