"""What fleets and jobs share inside a process: the heartbeat, leases, timeouts and alarms."""
