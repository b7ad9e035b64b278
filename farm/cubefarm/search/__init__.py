"""Finding the fastest config in few trials. Pure logic on plain data: nothing here compiles or times.

    search = Search([{"block": block, "rows": rows} for block in (64, 128, 256) for rows in range(1, 9)])
    for _ in range(4):
        for config in search.ask(4):
            search.tell(config, measure(config))

`Search` chooses within one space. `Exploration` shares the trials of one call among its tunables, and stops.
"""

from cubefarm.search.exploration import Exploration
from cubefarm.search.guided import Search

__all__ = ["Exploration", "Search"]
