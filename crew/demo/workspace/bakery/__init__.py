"""Orders and bills of a small bakery."""
