"""Connects to the workers, and routes calls to engines."""
