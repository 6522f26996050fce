"""Drives one run to its end. `run_scheduler.py` has the loop."""
