"""Writes the script that `reproduce` leaves. docs/reproduce.md describes it."""
