"""One module a resource. The app takes each module's `router`, and calls its `install(core)` if it has one."""
