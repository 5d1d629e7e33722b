"""Whether the verdict names what was planted in a live server."""
