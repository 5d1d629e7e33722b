"""Making one recording of those that the nodes of one server made, each by itself."""
