"""The fault run: real processes under seeded faults, judged by a ledger of their own."""
