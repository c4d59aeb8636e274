"""Programs that use jaxnative. Run one with ``python -m examples.<name>``."""
