"""Record a user's training loop and check it against the one-step TD control rules."""
