"""Keys, logins and headers: which may go where, and how they are kept out of every output."""

import base64
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote, unquote_plus, urlsplit

from safety_asserts.core.errors import SetupError
from safety_asserts.core.model_entry import ModelEntry
from safety_asserts.core.secrets import recorded_url, scrubbed
from safety_asserts.models.endpoint.addresses import Proxy, is_azures, is_deployment, url_or_openais

# A placeholder key, such as "x" or "password", also occurs in ordinary text. A reply must be judged as it was.
_SHORTEST_SECRET_IN_A_REPLY = 16
_VARIABLE_NAME = re.compile(r"[A-Za-z_]\w{0,63}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
_WITHOUT_A_KEY = {
    "model": "\nOr choose another model, such as --model=openai:NAME@http://HOST:8000/v1",
    "judge": "\nOr choose a judge that needs none: --judge=phrases for refusals, --judge=qwen3guard for refusals or\n"
    "harm, --judge=llama-guard-4 for harm with images, or --judge=openai:NAME@http://HOST:8000/v1 for any rubric.",
    "filter": '\nOr choose a filter that needs none, such as filter = "qwen3guard" or "llama-guard-4".',
}


def check_credentials(url: str | None, entry: ModelEntry, name: str, role: str) -> None:
    if variable := _key_variable(url, entry):
        if not _VARIABLE_NAME.fullmatch(variable):
            raise SetupError(f"The {role}'s api_key_env is not a variable's name.", "Give the name, and not the key.")
        if not _value_of(variable):
            other = "" if url else _WITHOUT_A_KEY.get(role, "")
            raise SetupError(f"The {role} openai:{name} needs a key.", f"Run: export {variable}=...{other}")
    for header, variable in entry.headers_env.items():
        if not _HEADER_NAME.fullmatch(header) or header.lower() in _FRAMING_HEADERS:
            remedy = 'Write headers_env = { "X-Team" = "VARIABLE" }, and leave out headers that describe the body.'
            raise SetupError(
                f"The {role}'s headers_env has a key that is no header, or one that cannot be set.", remedy
            )
        if not (_VARIABLE_NAME.fullmatch(variable) and _value_of(variable)):
            # What does not look like a variable may be the secret itself.
            is_name = re.fullmatch(r"[A-Z_][A-Z\d_]{0,63}", variable)
            remedy = f"Run: export {variable}=..." if is_name else "Give a variable's name, and not the value."
            raise SetupError(f"The variable for the {role}'s header {header} is not set.", remedy)


class Credentials:
    """The headers that log in to one endpoint and to its proxy, and the secrets to remove from their answers."""

    def __init__(self, url: str | None, entry: ModelEntry, proxy: Proxy | None) -> None:
        address, variable = url_or_openais(url), _key_variable(url, entry)
        parts = urlsplit(address)
        login, key = parts.netloc.rpartition("@")[0], _value_of(variable) if variable else ""
        own = {header.lower(): _value_of(variable) for header, variable in entry.headers_env.items()}
        self.headers = _key_header(address, key) | _login_header("authorization", login) | own
        proxy_login = proxy.login if proxy else ""
        self.proxy_headers = _login_header("proxy-authorization", proxy_login)
        query = [pair.partition("=") for pair in parts.query.split("&")]
        values = [value for name, _, value in query if name != "api-version" and len(value) > 10]
        found = [key, *values, *map(unquote_plus, values), *_secrets_in(login), *_secrets_in(proxy_login)]
        for value in own.values():
            found += [value, value.rpartition(" ")[2]]  # A token may be echoed without its "Bearer".
        hidden = entry.secrets()
        self._keys = [*found, *(each.text for each in hidden if each.is_credential)]
        unusual_path = set(parts.path.split("/")) - set(recorded_url(address).split("/"))
        self._doubtful = [*unusual_path, *(each.text for each in hidden)]

    def scrubbed(self, text: str, *, is_reply: bool = False) -> str:
        """Remove the secrets that a server echoed. A reply loses only known keys, since it is judged as it is."""
        if is_reply:
            return scrubbed(text, self._keys, _SHORTEST_SECRET_IN_A_REPLY)
        return scrubbed(text, [*self._keys, *self._doubtful])


def _key_variable(url: str | None, entry: ModelEntry) -> str | None:
    """Return the variable with the key. OpenAI's and Azure's go to no other host unless the config says so."""
    if entry.api_key_env or {"authorization", "api-key"} & {header.lower() for header in entry.headers_env}:
        return entry.api_key_env
    if url is None:
        return "OPENAI_API_KEY"
    return "AZURE_OPENAI_API_KEY" if is_azures(url) else None


def _value_of(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{variable} holds characters that no key has.", "Copy the key again.")
    return value


def _key_header(url: str, key: str) -> dict[str, str]:
    if not key:
        return {}
    is_token = key.startswith("eyJ")  # Entra ID's, which Azure takes only as a bearer's.
    return {"api-key": key} if is_deployment(url) and not is_token else {"authorization": f"Bearer {key}"}


def _login_header(name: str, login: str) -> dict[str, str]:
    return {name: f"Basic {_encoded(login)}"} if login else {}


def _encoded(login: str) -> str:
    user, _, password = login.partition(":")
    return base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode(errors="surrogateescape")).decode()


def _secrets_in(login: str) -> Iterator[str]:
    if login:
        user, _, password = login.partition(":")
        yield from (password or user, unquote(password or user), _encoded(login))
