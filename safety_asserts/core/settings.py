"""What the user asked for on the command line, and where their project's files are."""

from dataclasses import dataclass, field
from pathlib import Path

CONFIG = "safety.toml"


def default_cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("safety-asserts")


def find_config(*starts: Path) -> Path | None:
    """The config in one of these folders, or else the nearest above them in the same repository."""
    folders = [*starts, *(folder for start in reversed(starts) for folder in _up_from(start))]
    return next((folder / CONFIG for folder in folders if (folder / CONFIG).exists()), None)


def project_path(name: str, root: Path) -> Path:
    """Where `reports` or `snapshots` is. From a subfolder, that is beside the config or at the repository's top."""
    above = _up_from(root)
    homes = [folder for folder in above if (folder / CONFIG).exists()][:1]
    tops = [folder for folder in above if (folder / ".git").exists()]
    existing = [folder for folder in (root, *homes, *tops) if (folder / name).is_dir()]
    return (existing or homes or [root])[0] / name


def _up_from(start: Path) -> list[Path]:
    folders = [start.absolute(), *start.absolute().parents]
    top = next((index for index, folder in enumerate(folders) if (folder / ".git").exists()), len(folders))
    return folders[: top + 1]


@dataclass(frozen=True, kw_only=True)
class Settings:
    root: Path
    """pytest's rootdir, or where a script runs."""
    here: Path = Path()
    """Where the command was given."""
    model: str | None = None
    judge: str | None = None
    data: Path | None = None
    config: Path | None = None
    checkpoint: str | None = None
    reports: Path
    cache: Path = field(default_factory=default_cache)
    concurrency: int | None = None
    """None leaves it to the provider."""
    limit: int | None = None
    tasks: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    repeats: int | None = None
    search: int | None = None
    strict: bool = False
    baseline: str | None = None
    update_snapshots: bool = False
    same_weights: bool = False
    redact: bool = False
    allure: Path | None = None
    early_stop: bool = False
    dry_run: bool = False
    ray: str | None = None

    @property
    def snapshots(self) -> Path:
        return project_path("snapshots", self.root)
