"""What the commands that keep running share, Django's among them."""
