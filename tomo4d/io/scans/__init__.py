"""Raw scans. They are opened for reading only."""
