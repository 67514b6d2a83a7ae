"""What processes have used so far."""

from tests.support.processes import family


def cpu_seconds(process):
    return sum(sum(each.cpu_times()[:2]) for each in family(process))


def own_megabytes(process):
    """Without mapped files, as the benchmark's ledger is one."""
    memories = (each.memory_info() for each in family(process))
    return sum(memory.rss - memory.shared for memory in memories) / 1e6


def redis_megabytes(server):
    return server.client.info("memory")["used_memory"] / 1e6
