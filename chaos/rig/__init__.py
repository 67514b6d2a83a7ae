"""The processes, the faults and the edits."""
