"""The trial of draft lengths, inside the server and outside it."""
