"""The one health model, for works and job pools: whether an object is available, and if not, why.

status.py     reads the counts, conditions and times of an object of any kind
kinds.py      what an object's own status says about it
ready_when.py a work's own rule, in place of the kind's
problems.py   what is wrong with a pod, and how long that may last before it is a failure
pods.py       lists the pods of a workload's present version
inspector.py  combines those with the cluster's events, to name the cause
tracker.py    what a work remembers of its objects' health between reconciles
"""
