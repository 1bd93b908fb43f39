"""Staging to the curated tables, which analysts read."""
