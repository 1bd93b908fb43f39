"""Compacting, expiring and pruning."""
