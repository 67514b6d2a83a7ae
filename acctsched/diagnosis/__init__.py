"""Judgements on what the read model reports. Nothing here reads Redis or prints."""
