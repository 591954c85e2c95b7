"""The client's operations, by topic. `client.py` joins them, and `drivers/` runs them."""
