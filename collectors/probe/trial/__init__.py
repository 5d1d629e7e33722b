"""A trial inside the server: its plan of draft lengths, and the order that starts and ends it."""
