import math
import random

import pyarrow as pa

from provtrack._storage.tables.stats import series_stats


def test_a_series_is_summed_up_the_same_alone_as_beside_another():
    choose = random.Random(0)
    for _ in range(200):
        values = choose.choices([math.nan, math.inf, -math.inf, 0.0, 1.0], k=choose.randint(1, 4))
        steps = [choose.choice([None, 7 * n]) for n in range(len(values))]
        rows = pa.table(
            {
                "name": ["a"] * len(values) + ["b"],
                "context": pa.nulls(len(values) + 1, pa.string()),
                "step": [*steps, 0],
                "value": [*values, 0.0],
                "seq": list(range(len(values) + 1)),
            }
        )
        assert repr(series_stats(rows.slice(0, len(values)))) == repr(series_stats(rows)[:1])
