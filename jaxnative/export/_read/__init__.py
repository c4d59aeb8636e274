"""Reads an ExportedProgram or a .pt2 file into a graph that may alias and write."""
