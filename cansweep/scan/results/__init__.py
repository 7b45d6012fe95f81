"""What a scan folder says: points, estimates and progress."""
