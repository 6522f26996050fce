"""The logic of each stage of a step, independent of Celery and Redis."""
