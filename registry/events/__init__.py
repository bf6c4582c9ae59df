"""Events: which changes of clusters, works and job pools make one, who may read it, and how long it is kept.

The cause of a move is not in a placement's record, so the scheduler notes those itself (`scheduling/history.py`).
"""
