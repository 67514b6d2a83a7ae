"""Refreshing accounts: waking workers, claiming a batch, calling the handler and reporting."""
