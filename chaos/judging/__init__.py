"""Holds the ledger against each guarantee."""
