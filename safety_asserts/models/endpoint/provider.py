"""The provider of `openai:NAME` and `openai:NAME@URL`."""

import os
import re

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import settings_of
from safety_asserts.core.text import without_secrets
from safety_asserts.models.endpoint.addresses import OPENAI_URL, check_url, proxy_for, url_or_openais
from safety_asserts.models.endpoint.bodies import check_body
from safety_asserts.models.endpoint.credentials import check_credentials
from safety_asserts.models.reference import Backend, ModelRef, Provider, Runtime, Spec, revision_of

DEFAULT_CONCURRENCY = 16


def _split_endpoint(text: str) -> tuple[str, str | None]:
    # A model's name may hold an @ too, as in "model@2024-06", but not one that an address follows.
    match = re.fullmatch(r"(.*?)@(\w+://.*|[^@]*(?::\d+|/v1|localhost).*)", text, re.DOTALL)
    return (match[1], match[2].rstrip("/")) if match else (text, None)


def _resolve(spec: Spec) -> ModelRef:
    entry, role = spec.entry, spec.role
    name, url = _split_endpoint(spec.text)
    if not name or "://" in name:
        raise SetupError(f"The {role}'s spec names no model.", "Write openai:NAME or openai:NAME@URL.")
    if url is not None:
        check_url(url)
    elif os.environ.get("OPENAI_BASE_URL", "").rstrip("/") not in ("", OPENAI_URL):
        raise SetupError(
            f"OPENAI_BASE_URL is set, but the {role} openai:{name} would go to OpenAI itself.",
            f"Name the server, as in --{role}=openai:{name}@URL, or unset the variable.",
        )
    check_credentials(url, entry, name, role)
    check_body(entry, role)
    proxy_for(url_or_openais(url))
    identity = {"model": name, "url": without_secrets(url_or_openais(url)), **revision_of(entry)}
    return ModelRef(provider=ENDPOINT, target=name, url=url, entry=entry, identity=identity)


def _open(ref: ModelRef, runtime: Runtime) -> Backend:
    from safety_asserts.models.endpoint.model import Endpoint

    return Endpoint(ref, runtime.announce, runtime.concurrency or DEFAULT_CONCURRENCY)


ENDPOINT = Provider(
    kind="endpoint",
    settings=settings_of("endpoint"),
    name_of=lambda text: _split_endpoint(text)[0],
    resolve=_resolve,
    open=_open,
    is_opaque=True,
    is_remote=True,
    packages=("openai",),
)
