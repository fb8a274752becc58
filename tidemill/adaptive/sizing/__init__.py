"""From that demand to growing or shrinking each pool."""
