from acctsched.fleets.refresh.batch_sizes import MAX_BATCH, next_batch_size


def test_a_slow_handler_gets_a_few_accounts_and_a_fast_one_thousands():
    assert next_batch_size(10_000, calls=2, seconds=1.0) == 1
    assert next_batch_size(10_000, calls=10_000, seconds=0.01) == MAX_BATCH


def test_one_quick_call_does_not_make_a_huge_batch():
    assert next_batch_size(1, calls=1, seconds=1e-6) == 8


def test_a_small_slot_does_not_shrink_the_batch():
    assert next_batch_size(5000, calls=3, seconds=1e-5) == 5000
