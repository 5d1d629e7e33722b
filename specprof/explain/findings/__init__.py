"""The findings, each with its rule, its evidence and its general advice."""
