"""Serving HTTP, for the SQS endpoint and the dashboard."""
