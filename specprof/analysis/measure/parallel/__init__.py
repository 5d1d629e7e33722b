"""How the work is shared out: between ranks, over their link, and between replicas."""
