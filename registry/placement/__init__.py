"""The placement engine: a pure function from a fleet, a query and the time to an answer.

Start at `engine.py`. docs/placement.md gives the rules, and docs/architecture.md the algorithm.
"""
