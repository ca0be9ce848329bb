"""Runs a whole MoE block as an engine builds it from a checkpoint. Each engine has a `layer.load`."""
