"""Job pools: thousands of run-once jobs, handed to clusters as they have room."""
