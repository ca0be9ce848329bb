"""What a worker really depended on. The record of its results goes stale when any of that changes."""
