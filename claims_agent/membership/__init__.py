"""Who this cluster is: its stored key, its identity claims, and joining and leaving."""
