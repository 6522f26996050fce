"""Receipts: the record of finished steps that lets a rerun skip them."""
