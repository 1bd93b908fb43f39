"""Debezium's messages: reading them, their values, and the order of a row's versions. Nothing here does I/O."""
