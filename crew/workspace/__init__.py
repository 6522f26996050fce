"""The user's files: reading, atomic replacement, backups, undo and receipts."""
