"""`/fleet/v1`: one OpenAI-compatible endpoint that routes to every engine."""
