"""The files in a folder or an archive that a reader may take.

Start at `gathering`. `order` sorts what it found, and `copies` holds what had to be unpacked.
"""
