"""The Celery app of a worker or the dashboard."""

from crew.state.broker import get_celery_app
from crew.state.connection import connect_from_environment

app = get_celery_app(connect_from_environment().url)
app.set_current()
