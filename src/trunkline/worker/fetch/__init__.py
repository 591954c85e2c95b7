"""Getting messages from the database, keeping their leases, and settling them."""
