"""Scores the forecast of draft lengths on public GPU sweeps, beside Leviathan's formula."""
