"""Web research: search, and fetches that reach only public addresses."""
