"""Proving that the data is right, and mending it: verify, reconcile and baseline."""
