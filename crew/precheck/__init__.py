"""The intake hook. It runs before every prompt, so by default it imports only the standard library."""
