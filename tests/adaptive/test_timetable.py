import math
import random
from collections import Counter
from datetime import datetime

import pytest

from tidemill.adaptive.deadlines.timetable import CAUTION, Group, Venue, cheapest
from tidemill.cluster.core.costs import Terms
from tidemill.model.prices import HOUR, PriceTable
from tidemill.model.tariffs import Tariff, parse_tariff


def venue(name, workers, price, speed=1, wait=0):
    made = Venue(name, workers, 1, speed, Tariff(PriceTable(price)), wait)
    made.taken.add(0, wait, workers)
    return made


def group(count, seconds, venues, parents=(), **options):
    return Group(count, seconds, dict.fromkeys(venues, 1.0), parents, **options)


def tasks_by_pool(timetable):
    tasks = Counter()
    for booking in timetable.bookings:
        tasks[booking.venue.name] += booking.tasks
    return tasks


def test_the_dear_pool_takes_only_what_the_cheap_one_has_no_time_for():
    pools = [venue("dear", 10, 5, speed=2), venue("cheap", 10, 1)]
    work = [group(1000, 60 / CAUTION, pools)]
    assert tasks_by_pool(cheapest(work, pools, 6001)) == {"cheap": 1000}
    assert tasks_by_pool(cheapest(work, pools, 3001)) == {"cheap": 500, "dear": 500}
    hopeless = cheapest(work, pools, 100)
    assert hopeless.is_hurried and hopeless.finish == pytest.approx(2000, abs=60)


def test_a_fast_pool_wins_if_it_is_cheaper_for_the_work_done():
    pools = [venue("slow", 4, 1), venue("fast", 4, 2, speed=3)]
    assert tasks_by_pool(cheapest([group(10, 60, pools)], pools, HOUR)) == {"fast": 10}


def test_a_wide_stage_gets_the_time_that_it_needs_on_the_cheap_pool():
    pools = [venue("cheap", 2, 1), venue("dear", 100, 9)]
    work = [group(100, 10, pools), group(1, 100, pools, [0])]
    assert tasks_by_pool(cheapest(work, pools, 750)) == {"cheap": 101}


def test_a_whole_graph_waits_for_the_night_unless_it_is_untimed():
    pools = [venue("site", 8, [3] * 20 + [-1, -1, 3, 3], wait=600)]
    work = [group(8, 1200, pools), group(8, 1200, pools, [0])]
    timetable = cheapest(work, pools, 24 * HOUR)
    assert all(20 * HOUR <= b.start < b.end <= 22 * HOUR for b in timetable.bookings)
    assert all(map(timetable.defers, timetable.bookings))
    work[1].is_untimed = True
    assert cheapest(work, pools, 24 * HOUR).bookings[0].start == 600


def test_a_pool_whose_queue_is_too_long_is_passed_over():
    pools = [venue("queue", 100, 1, wait=2 * HOUR), venue("cloud", 4, 5, wait=60)]
    assert tasks_by_pool(cheapest([group(20, 60, pools)], pools, HOUR)) == {"cloud": 20}


@pytest.mark.parametrize("seed", range(40))
def test_any_timetable_books_each_task_once_in_order_and_within_the_pools(seed):
    chance = random.Random(seed)
    pools = [
        venue(
            str(n),
            chance.randint(1, 50),
            [chance.uniform(-1, 5) for _ in range(chance.choice([1, 24]))],
            chance.choice([0.5, 1, 3]),
            chance.choice([0, 30, 900]),
        )
        for n in range(chance.randint(1, 3))
    ]
    work = [
        group(
            round(10 ** chance.uniform(0, 5)),
            10 ** chance.uniform(-2, 3),
            pools,
            chance.sample(range(n), min(n, chance.randint(0, 2))),
        )
        for n in range(chance.randint(1, 8))
    ]
    deadline = 10 ** chance.uniform(2, 5.5)
    timetable = cheapest(work, pools, deadline)
    assert timetable.is_hurried or timetable.finish <= deadline
    assert len(timetable.bookings) < 2000
    for each in work:
        own = [b for b in timetable.bookings if b.group is each]
        assert sum(b.tasks for b in own) == each.count
        before = [b.end for b in timetable.bookings if work.index(b.group) in each.parents]
        assert min(b.start for b in own) >= max(before, default=0)
    for booking in timetable.bookings:
        pool, start = booking.venue, booking.start
        beside = (b for b in timetable.bookings if b.venue is pool and b.start <= start < b.end)
        assert start >= pool.wait and sum(b.workers for b in beside) <= pool.workers
        needed = booking.tasks * booking.group.seconds / pool.speed
        assert needed <= booking.workers * (booking.end - start)


def test_the_forms_of_a_price(tmp_path):
    noon = datetime.now().replace(hour=12, minute=30).timestamp()
    path = tmp_path / "prices.CSV"
    path.write_text("hour,price\n" + "".join(f"{hour},{hour}\n" for hour in range(24)))
    for price in (12, list(range(24)), {7: 12, 21: 1}, path, str(path)):
        assert parse_tariff(price).mean(noon, noon) == 12
    assert parse_tariff({7: 12, 21: 1}).table.hourly[3] == 1
    for bad in ("cheap", [], {24: 1}, math.nan, True, tmp_path / "absent.csv"):
        with pytest.raises(ValueError):
            parse_tariff(bad)
    for bad in (0, -1, "2", math.inf):
        with pytest.raises(ValueError, match="speed must be a number above 0"):
            Terms.parse(1, bad)
