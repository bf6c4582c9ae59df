"""The one health model, for works and job pools: whether an object is available, and if not, why.

kinds.py      what an object's own status says (pure)
problems.py   what is wrong with a pod, and how long that may last before it is a failure (pure)
inspector.py  reads an object's pods and events, to name the cause
tracker.py    what a work remembers of its objects' health between reconciles
"""
