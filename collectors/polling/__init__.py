"""`attach --url`, which needs no privileges. Start at attachment.py."""
