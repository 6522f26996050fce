"""The Celery wiring: the app, the chain, the routes, and one task for each stage."""
