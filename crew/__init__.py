"""LocalCrew hands bulk file work to local models and keeps only what passed its gates."""

__version__ = "0.1.0"
