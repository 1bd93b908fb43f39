"""The queue to landing RAW: every message's exact bytes."""
