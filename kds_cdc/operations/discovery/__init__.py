"""Which tables the feed has, and how to declare those that are not loaded."""
