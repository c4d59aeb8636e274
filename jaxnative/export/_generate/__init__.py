"""Generation from a model of ``transformers``: its cached calls, and the searches over them."""
