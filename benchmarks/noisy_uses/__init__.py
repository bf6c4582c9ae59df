"""The uses that `noisy_callers` tries. Each prepares what it needs, and returns the load itself, not yet started."""
