"""The routes. Each module gives a router, and leaves the work to the service."""
