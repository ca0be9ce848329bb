"""torch's grouped product."""
