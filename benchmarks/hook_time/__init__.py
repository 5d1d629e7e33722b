"""The time inside the hooks, on real engines and on their stand-ins."""
