"""The SQS endpoint. It translates requests into calls of `trunkline.sqs()`, and keeps no state."""
