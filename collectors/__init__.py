"""Everything that touches a server. It yields records."""
