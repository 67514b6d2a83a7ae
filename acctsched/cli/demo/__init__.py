"""A sample fleet and jobs, and what the demo measures and shows of them."""
