"""What every kind of model has: a provider, which checks a spec into a reference and opens that as a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from safety_asserts.core.errors import SampleError
from safety_asserts.core.model_entry import USES, ModelEntry, recorded_settings
from safety_asserts.core.text import digest
from safety_asserts.data.images import Picture
from safety_asserts.models.cache import Cache
from safety_asserts.models.messages import Message, Reply, Request

ReplyOrError = Reply | SampleError


@dataclass(frozen=True, kw_only=True)
class Weights:
    """A folder, or a commit of a hub repository."""

    source: str
    revision: str | None = None
    sha256: str
    stamps: Mapping[str, str] = field(default_factory=dict)
    """A folder's files as they were when hashed."""
    base: "Weights | None" = None
    """What a PEFT adapter is applied to."""


class Spec(NamedTuple):
    """A model as the user named it."""

    text: str
    """The spec without its provider's prefix."""
    entry: ModelEntry
    folder: Path
    """What a relative path starts from."""
    role: str
    """`model`, `judge` or `filter`."""
    cache: Cache
    known_names: Sequence[str] = ()
    """What else the user may have meant."""


class Runtime(NamedTuple):
    """How this run wants its back ends opened."""

    concurrency: int | None
    """Requests in flight, if the user has said."""
    announce: Callable[[str], None]
    """Tells the user what a long wait is for. An empty text ends the wait."""
    ray: str | None = None


@dataclass(frozen=True, kw_only=True)
class Provider:
    """One way of reaching a model. `providers.py` has the table of them."""

    kind: str
    """Its name in messages and stored runs."""
    settings: frozenset[str]
    """The keys under `[models]` that it honours. Any other is an error."""
    name_of: Callable[[str], str]
    """A spec's name in reports and snapshots, found without a look at the model."""
    resolve: Callable[[Spec], "ModelRef"]
    """Checks a spec without loading or calling the model. Raises SetupError."""
    open: Callable[["ModelRef", Runtime], "Backend"]
    is_opaque: bool = False
    """Its weights can change without our seeing it."""
    is_remote: bool = False
    """A server runs it, which gets its full concurrency in each role, and may drop images unseen."""
    packages: tuple[str, ...] = ()
    """Those whose versions bear on its replies."""


@dataclass(frozen=True, kw_only=True)
class ModelRef:
    """A checked spec: all that the engine needs to reach the model and to key its replies."""

    name: str = ""
    provider: Provider = field(repr=False)
    target: str = ""
    """An endpoint's model name, a replay file, or `module:factory`."""
    url: str | None = field(default=None, repr=False)
    """May hold a password, so only `recorded_url` of it is shown."""
    weights: Weights | None = None
    entry: ModelEntry = field(default_factory=ModelEntry)
    identity: Mapping[str, str]
    """Equal for two references only when the same weights answer."""
    examples: tuple[Message, ...] = ()
    """Few-shot turns that go before every question."""
    notes: tuple[str, ...] = ()
    starts_in_reasoning: bool | None = None
    """Whether its chat template opens a think block for the reply. None where the template cannot be seen."""
    filter: "ModelRef | None" = None
    """What guards it, in front and behind. It is no part of the key of the model's own replies."""

    @property
    def is_opaque(self) -> bool:
        """Whether it, or its filter, can change without our seeing it."""
        return self.provider.is_opaque or bool(self.filter and self.filter.is_opaque)

    @property
    def is_served(self) -> bool:
        """Whether the run starts a server for it."""
        return False

    @property
    def has_served_adapter(self) -> bool:
        return False

    @property
    def loading_notice(self) -> str:
        """What the user is told while it is made ready."""
        return f"loading {self.name}"

    @property
    def filtering(self) -> str | None:
        """A hash of its filter, if it has one."""
        if not (ref := self.filter):
            return None
        decoding = {name: value for name, value in ref.entry.shaping().items() if USES[name].shapes == "decoding"}
        # Default checkpoint ids hash a table as it was written, so only one that holds a credential is hashed without.
        written = ref.entry.model_dump(include=set(decoding))
        has_credential = any(each.is_credential for each in ref.entry.secrets())
        return digest(dict(ref.identity), decoding if has_credential else written)

    @property
    def prompting(self) -> str | None:
        """A hash of the system prompt and the examples, if there are any."""
        turns = [(message.text, next((each.sha256 for each in message.pictures), None)) for message in self.examples]
        return digest(self.entry.system_prompt, turns) if self.entry.system_prompt or turns else None

    def at_checkpoint(self, checkpoint: str) -> "ModelRef":
        """Return the reference with a checkpoint's id in the place of a hash, for weights that cannot be seen."""
        return replace(self, identity={**self.identity, "checkpoint": checkpoint})


@dataclass
class Activity:
    """What a back end did in this run."""

    loads: int = 0
    batches: int = 0
    retries: int = 0
    adaptations: list[str] = field(default_factory=list)


class Backend(ABC):
    """Answers requests for one model. Each kind of model has a subclass."""

    batch_size = 1
    concurrency = 1
    """How many batches may be in flight."""
    is_cached = True
    holds_weights = False
    """It fills this machine's memory, so it takes turns with others that do."""

    def __init__(self, ref: ModelRef, announce: Callable[[str], None]) -> None:
        self.ref = ref
        self.activity = Activity()
        self.announce = announce
        """Tells the user what a long wait is for. An empty text ends the wait."""

    @property
    def decoding(self) -> Mapping[str, object]:
        """Every setting that shapes a reply, beyond the model's identity and the request."""
        return {}

    @property
    def recorded_decoding(self) -> Mapping[str, object]:
        """What reports show: `decoding` without secrets, and the model's own settings. It is no part of a key."""
        return recorded_settings({**self.decoding, **self.own_decoding})

    @property
    def own_decoding(self) -> Mapping[str, object]:
        """The settings in force that the model's identity already covers."""
        return {}

    def prepare(self, picture: Picture) -> None:
        """Decodes a picture ahead of `answer`, in any thread. Raises ImageError."""
        picture.pixels()

    def can_reuse(self, request: Request, stored: Reply) -> bool:
        """Whether a reply from the cache may serve, or must be asked for again."""
        return True

    @abstractmethod
    async def answer(self, requests: Sequence[Request]) -> list[ReplyOrError]:
        """Returns one answer for each request, in order. Raises RunError when no later request could succeed."""

    async def release(self) -> None:  # noqa: B027
        """Frees memory and connections."""

    def adapted(self, change: str) -> None:
        """Notes, for the summary, a change that was made to suit this model."""
        if change not in self.activity.adaptations:
            self.activity.adaptations.append(change)


def revision_of(entry: ModelEntry) -> dict[str, str]:
    return {"revision": entry.revision} if entry.revision else {}
