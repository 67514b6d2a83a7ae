"""What spans fleets and jobs: the tick, declared definitions, live workers and overall status."""
