"""Starts the worker processes, and restarts any that exit."""
