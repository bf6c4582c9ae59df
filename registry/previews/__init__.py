"""Previews: what a write, a drain or the loss of clusters would do. Nothing here stores anything.

`simulation.py` moves placements on an overlay, and `answers.py` and `drain.py` turn the result into replies.
"""
