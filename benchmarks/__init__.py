"""Benchmarks. A module here with `run(quick: bool) -> Iterable[Row]` is one of them."""
