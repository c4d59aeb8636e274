"""Fast algorithms on plain arrays. Kernels neither promote nor check their arguments."""
