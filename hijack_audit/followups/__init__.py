"""The follow-ups."""
