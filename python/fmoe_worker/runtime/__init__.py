"""What every worker needs: the wire format, guarded memory, and the session that runs cases."""
