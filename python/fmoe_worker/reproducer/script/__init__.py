"""The parts of a repro.py. No worker imports them: `bundle` copies their text."""
