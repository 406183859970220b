"""Alembic runs this, on the connection that `Store.prepare` has locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="demur_version")
context.run_migrations()
