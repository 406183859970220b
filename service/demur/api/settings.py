"""What an operator can set. Each field is an option of `demur serve`, and a `DEMUR_*` variable."""

from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from demur.risk.deferral import Overrides
from demur.risk.predictor import Predictor, load


class Settings(BaseSettings, Overrides):
    model_config = SettingsConfigDict(env_prefix="DEMUR_", env_ignore_empty=True)

    model: Path | None = None
    device: str = "auto"
    draws: int | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    threads: int | None = Field(None, ge=1)
    queue_size: int = Field(2048, ge=1)

    def predictor(self) -> Predictor:
        overrides = self.model_dump(include=set(Overrides.model_fields))
        return load(self.model, device=self.device, draws=self.draws, **overrides)

    def as_environment(self) -> dict[str, str]:
        """Return the variables from which a worker process reads these same settings."""
        values = self.model_dump(exclude_none=True)
        return {f"DEMUR_{name.upper()}": str(value) for name, value in values.items()}
