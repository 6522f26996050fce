"""Masks the values of untracked credential files wherever workspace text enters a run."""
