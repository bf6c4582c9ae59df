"""The fleet as code: exports stored objects as documents, and makes them match documents.

It has no rules of its own for any kind. Each change is made by the callback of that kind's ordinary write.
"""
