"""Passes that change how a result is computed, and not what it is."""
