"""Connecting to the record's database, and bringing its tables up to date."""

from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from demur.errors import InputError

WAIT_SECONDS = 5  # for a connection, or for a lock
_MIGRATION_LOCK = 0x64656D7572  # any number that the replicas share
_POSTGRESQL = {
    "connect_timeout": str(WAIT_SECONDS),
    "tcp_user_timeout": str(2000 * WAIT_SECONDS),  # in milliseconds
    "keepalives_idle": str(WAIT_SECONDS),
}


def connect(target: str) -> Engine:
    """Take a SQLite path or a PostgreSQL URL. Nothing is opened yet."""
    try:
        url = make_url(target) if "://" in target else URL.create("sqlite", database=target)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL, **url.query})
        return create_engine(
            url, pool_pre_ping=True, pool_timeout=WAIT_SECONDS, hide_parameters=True
        )
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError("--record must be a SQLite file's path, or a postgresql:// URL")
    engine = create_engine(url, connect_args={"timeout": WAIT_SECONDS}, hide_parameters=True)
    # A commit reaches the disk before it returns, and what is deleted is overwritten.
    settings = "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
    event.listen(engine, "connect", lambda connection, _: connection.executescript(settings))
    return engine


def migrate(connection: Connection) -> None:
    """Run the migrations in one transaction, under a lock, as replicas may start together."""
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")
