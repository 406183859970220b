"""The service under long load, overload and faults. `make soak` runs it all."""
