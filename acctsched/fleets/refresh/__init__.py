"""The ways to call a handler. They share the batch, and with it all claim and outcome logic."""
