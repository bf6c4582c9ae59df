"""Use cases of a cluster's life: join, approve, report, stay alive, leave."""
