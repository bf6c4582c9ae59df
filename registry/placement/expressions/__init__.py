"""The `expression` of a query, in the Common Expression Language (CEL).

cel-expr-python parses, checks and evaluates it (`program.py`). It limits neither time nor memory, so `cost.py`
bounds both from the syntax tree (`syntax.py`) before anything runs. `results.py` keeps each cluster's result.

`program.py` loads native libraries, and so is imported only when the first expression arrives.
"""
