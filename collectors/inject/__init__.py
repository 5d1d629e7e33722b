"""Getting code into a running CPython."""
