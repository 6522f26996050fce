"""Resume state in Redis. Every state transition is made here."""
