"""FreeToken."""
