"""`Message.transaction()`: a handler's writes and the ack, in one commit."""
