"""Pure placement: (fleet, query, now) gives an answer. docs/placement.md explains the rules and the algorithm."""
