"""Structured results of commands, and their comparison with a baseline."""
