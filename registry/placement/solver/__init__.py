"""Chooses a set of clusters under size, room and spread rules. Candidates are numbers here: 0 is the most wanted."""
