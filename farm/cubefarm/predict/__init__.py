"""A good variant for a call that nobody swept. Pure logic on plain data: nothing here compiles or times.

`fit.fit` learns a `model.Model` from a sweep's timings, and scores it on calls that it held out. `model.Ranker` orders
the variants for any call. `ranges.next_sizes` chooses which sizes of a range to time.

Ranking uses only integers and correctly rounded operations, so that every machine gets the same order.
"""
