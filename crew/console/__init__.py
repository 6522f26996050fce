"""The full-screen terminal UI for a live or replayed run."""
