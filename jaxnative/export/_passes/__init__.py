"""Functions from a graph to a graph. ``pipeline`` gives their order."""
