"""Everything that runs or patches torch to record a module."""
