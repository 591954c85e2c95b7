"""Running handlers and hooks on the messages that were fetched."""
