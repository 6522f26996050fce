"""Model servers: their wire protocols, health, slots and selection."""
