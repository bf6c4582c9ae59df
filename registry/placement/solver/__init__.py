"""Chooses a set of clusters that meets the bounds on their number, their total room and their spread.

A candidate is a number here, and 0 is the most wanted. `problem.py` defines the vocabulary, and `choice.py` is the
entry point. It finds any valid set, then improves it one aim at a time (`incumbent.py`) by asking a solver for a set
under stricter constraints. Which solver depends on the number of spread rules:

- None: `no_rule.py` is greedy and exact.
- One: `one_rule.py` is exact, with `knapsack.py` for its one difficult case.
- Several: `many_rules.py` tries every subset of a few candidates. Among more it uses heuristics, then backtracking.

Work is counted against a `Budget`, so that one query cannot stall the server. If that runs out with a valid set in
hand, the set is the answer. Otherwise `OutOfWorkError` says that it is unknown whether one exists.
"""
