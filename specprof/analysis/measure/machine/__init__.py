"""What the server ran on: its GPUs and links, its cores, and where its host time went."""
