"""Writing and reading recordings: sizes, full disks, damage and old formats."""
