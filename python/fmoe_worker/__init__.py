"""Runs an installed engine's kernels for fmoe-doctor, which embeds this package and does the comparing."""
