"""Where a uprobe may go, and reading its hits."""
