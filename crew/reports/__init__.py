"""Renders runs: findings, reports, transcripts, the ledger and statistics."""
