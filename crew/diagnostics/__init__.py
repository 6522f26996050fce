"""The checks behind `crew doctor`, `health`, `models` and `tune`."""
