from tests.support.fleets import new_scheduler


def test_listing_jobs_of_unknown_tasks_reads_their_queues_once(redis_server):
    scheduler = new_scheduler(acctsched_redis_url=redis_server.url)
    for number in range(20):
        scheduler.schedule_every(f"job{number}", f"shop.task{number}", "1h")
    redis_server.client.hset(f"{scheduler.key_prefix}:{{s}}:jobs:routes", "shop.task7", "slow")
    store, commands = scheduler._runtime().store, []
    execute = store.client.execute_command
    store.client.execute_command = lambda *args, **named: (
        commands.append(args) or execute(*args, **named)
    )

    queues = {job.name: job.queue for job in scheduler.jobs()}

    assert (queues["job7"], queues["job8"]) == ("slow", "celery")
    assert len(commands) < 6
