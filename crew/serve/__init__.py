"""`crew serve`: runs, machines, models and the agent over HTTP."""
