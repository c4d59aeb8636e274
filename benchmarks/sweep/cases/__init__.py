"""Each module here lists the ``CASES`` of one family."""
