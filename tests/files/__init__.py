"""No command loses a file, or stops for want of somewhere to print."""
