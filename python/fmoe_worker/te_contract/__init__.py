"""Reads TransformerEngine's private call and its callers from source, without running either."""
