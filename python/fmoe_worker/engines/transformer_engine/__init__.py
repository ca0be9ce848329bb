"""TransformerEngine."""
