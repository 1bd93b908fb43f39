"""The tenant mapping, and pausing and moving a tenant."""
