# SearXNG as LocalCrew needs it. Give it a random secret in SEARXNG_SECRET; it will not start without one.
use_default_settings: true

server:
  # The limiter takes every program for a bot. With it off, keep the server away from the internet.
  limiter: false
  public_instance: false

search:
  # A format that is not listed gets a 403.
  formats:
    - html
    - json
