"""One module for each resource. The app finds every module here and serves its `router`."""
