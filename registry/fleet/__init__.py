"""The state of one replica: an in-memory view of every object, the writer, the change feed and leader election."""
