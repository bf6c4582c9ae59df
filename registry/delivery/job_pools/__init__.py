"""Job pools: thousands of run-once jobs, handed to clusters as they have free capacity.

`pools.py` takes a pool from the user. `controller.py` runs `reconciler.py`, which offers jobs to the clusters that
`candidates.py` picks. Agents accept them and report through `agent_api.py`. Start with `transitions.py`, which has the
life cycle of a job.
"""
