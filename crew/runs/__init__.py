"""The operations that a user requests, shared by every user interface."""
