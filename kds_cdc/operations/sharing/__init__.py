"""Giving other people and tools access: Redshift grants and Athena tables."""
