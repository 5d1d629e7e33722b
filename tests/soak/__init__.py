"""Attaching over and over, and killing specprof, to see that a server takes no harm."""
