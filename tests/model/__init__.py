"""The plain data that collectors and analysis share."""
