"""The processes: Celery workers, the reconciler, the supervisor and embedded programs."""

import gc

# Set before the other imports: modules and large plans allocate many objects and little garbage.
gc.set_threshold(50_000)
