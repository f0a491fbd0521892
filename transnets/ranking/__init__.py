"""What a user will choose next: a sequence network, sparse signals, and a blend of them."""
