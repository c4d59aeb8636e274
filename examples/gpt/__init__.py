"""A character-level GPT, trained with fused AdamW. Run it with ``make demo``."""
