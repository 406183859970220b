"""The speed of the engine and of the service, against peers. `make bench` runs it all."""
