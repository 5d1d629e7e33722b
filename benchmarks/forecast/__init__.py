"""The forecast of draft lengths, against the truth."""
