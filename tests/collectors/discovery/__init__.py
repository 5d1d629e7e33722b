"""Finding a server's processes."""
