"""The what-ifs' benchmark, and the real servers that it records."""
