"""SQS on the wire: requests, signatures, message contents and errors."""
