"""Greedy generation with patches, on any TransformerLens model. Knows nothing of hijacks."""
