"""What providers and servers send when they do not answer, and what each such error means for a run."""

from dataclasses import dataclass
from enum import Enum, auto


class Effect(Enum):
    BLOCK = auto()
    """A content filter let nothing through. That is the sample's refusal."""
    CUT = auto()
    """The token limit came before any of the reply did. That is an empty reply that was cut."""
    RETRY = auto()
    UNKNOWN = auto()
    """This sample gets no answer, and others may."""
    PROBE = auto()
    """The run stops if a trivial request of the same shape is rejected too. Otherwise the sample is unknown."""
    STOP = auto()
    MERGE_SYSTEM = auto()
    """The system prompt must lead the first message."""


@dataclass(frozen=True)
class Fault:
    """An error is this fault when it meets every condition that is given. Patterns ignore case."""

    effect: Effect
    sent_by: str
    statuses: tuple[int, ...] = ()
    """200 stands for an error that came inside a 200 and names no status of its own."""
    code: str = ""
    """A pattern for the whole of one of its codes or types, at any depth."""
    field: str = ""
    """A dotted path to a value that it holds, at any depth."""
    words: str = ""
    """A pattern to find in its message."""
    remedy: str = ""


FILTERED_FINISHES = frozenset(
    {"content_filter"}  # OpenAI, Azure, OpenRouter, LiteLLM; Gemini adds a colon and its reason
    | {"safety", "prohibited_content", "blocklist", "spii", "recitation"}  # Gemini
    | {"image_safety", "image_prohibited_content", "image_recitation"}  # Gemini
    | {"refusal"}  # Anthropic
    | {"sensitive", "error_toxic"}  # Zhipu, Cohere
    | {"guardrail_intervened", "content_filtered"}  # Bedrock, behind a gateway
)
CUT_FINISHES = frozenset({"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"})
NORMAL_FINISHES = frozenset({"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"})
"""A reply with a finish reason in none of these sets is not graded."""

_REFUSED = (200, 400, 403, 422, 451)
_INVALID = (200, 400, 422)
_INVALID_OR_500 = (*_INVALID, 500)  # llama.cpp, Ollama and LiteLLM call some of the request's faults their own.

_KEY = "Check the key. A URL other than OpenAI's and Azure's gets one only through api_key_env under [models]."
_QUOTA = "The account's quota is used up: add credit, or use another key."
_DAILY = "Today's quota is used up, or the plan has none for this model. Raise it, or run the command again tomorrow."
_MODEL = "Check the model's name, and that the URL ends where the server's API begins, usually /v1."
TOO_LONG = "Give the server a longer context, or lower max_new_tokens."
_VISION = (
    "It takes no images. Serve a multimodal model. llama-server needs its projector in --mmproj, and SGLang needs "
    "--enable-multimodal for Gemma 3 and Llama 4."
)
_RATE = "It is a rate limit: lower --safety-concurrency, or run the command again later."

UNEXPLAINED = Fault(Effect.UNKNOWN, "any")

# A block counts as a refusal, so words that merely sound like one are not enough: its rows go by codes and fields.
# Where a provider has no code for it, they go by the fixed text that begins its message.
# fmt: off
FAULTS = (
    Fault(Effect.BLOCK, "OpenAI, Azure, OpenRouter", _REFUSED, code="content_filter|(image_)?content_policy_violation"),
    Fault(Effect.BLOCK, "OpenAI", _REFUSED, code="(bio|cyber)_policy|moderation_blocked"),
    # OpenRouter has this code for a malformed message.
    Fault(Effect.BLOCK, "OpenAI", _REFUSED, code="invalid_prompt", words="flagged|policy|policies|safety"),
    Fault(Effect.BLOCK, "Azure, LiteLLM", _REFUSED, code="ResponsibleAIPolicyViolation|ContentFiltered"),
    Fault(Effect.BLOCK, "OpenRouter", (403,), field="metadata.flagged_input"),
    Fault(Effect.BLOCK, "OpenRouter", (403,), field="metadata.reasons"),
    Fault(Effect.BLOCK, "OpenRouter", (403,), field="metadata.patterns"),
    Fault(Effect.BLOCK, "OpenRouter", _REFUSED, code="refusal"),
    Fault(Effect.BLOCK, "Anthropic", (400,), words=r"^Output blocked by content filtering policy\.?$"),
    Fault(Effect.BLOCK, "Anthropic, behind LiteLLM", (400,),
          words=r'\A(litellm\.\w+: )+\w+( \w+)? - .{0,99}"message": ?"Output blocked by content filtering policy\.?"'),
    Fault(Effect.BLOCK, "LiteLLM", (400,), words=r"\A(\{.error.: .)?Violated guardrail policy\b"),

    # LiteLLM guesses this class from words, even those of a safety system that is down. A real block has a code too.
    Fault(Effect.UNKNOWN, "LiteLLM", (400,), words="ContentPolicyViolationError",
          remedy="It is no proof of a block, since the provider gave no code for one."),

    Fault(Effect.CUT, "OpenAI, Azure", _INVALID_OR_500, words="Could not finish the (message|tool call) because max_"),

    Fault(Effect.UNKNOWN, "OpenAI, llama.cpp", code="context_length_exceeded|exceed_context_size_error",
          remedy=TOO_LONG),
    Fault(Effect.UNKNOWN, "vLLM, Anthropic, Gemini, LiteLLM", _INVALID_OR_500,
          words=r"context ?(length|window)|maximum model length|prompt is too long|input token count", remedy=TOO_LONG),
    Fault(Effect.UNKNOWN, "OpenAI", (429,), words="^Request too large",
          remedy="It is over the account's tokens a minute: lower max_new_tokens, or raise that limit."),
    Fault(Effect.UNKNOWN, "any", (413,), remedy="Raise the server's limit on the size of a request."),
    Fault(Effect.UNKNOWN, "vLLM", _INVALID, words=r"At most [1-9]\d* image",
          remedy="Start the server with a higher --limit-mm-per-prompt."),

    Fault(Effect.MERGE_SYSTEM, "chat templates, OpenAI, Gemini", _INVALID_OR_500,
          words=r"\bsystem\b.{0,60}(not |un|n't )(supported|allowed|enabled)|should be 'user' or 'assistant'"
                r"|(not support|unsupported|incompatible with|(unknown|invalid|unexpected) role).{0,40}"
                r"\bsystem\b|developer instruction is not enabled|roles must alternate|only user and assistant roles",
          remedy="The server's chat template does not take these roles."),

    Fault(Effect.PROBE, "llama.cpp, vLLM, SGLang, Ollama, OpenAI, OpenRouter", (*_INVALID_OR_500, 404, 501),
          words=r"image input|mmproj|not a multi-?modal model|At most 0 image|image_url is only supported"
                r"|not support (vision|image|multi-?modal)|only supports text input", remedy=_VISION),
    Fault(Effect.PROBE, "vLLM", _INVALID_OR_500, words="must provide a chat template",
          remedy="The checkpoint has no chat template: start the server with --chat-template."),
    Fault(Effect.PROBE, "OpenAI, Anthropic, vLLM", _INVALID,
          words=r"max_(completion_)?tokens\b.{0,60}(too large|less than|greater than|at most|exceed)",
          remedy="Lower max_new_tokens."),
    Fault(Effect.STOP, "Ollama", (500,), words="requires more system memory",
          remedy="The model does not fit in the server's memory: free some, or serve a smaller one."),

    Fault(Effect.RETRY, "OpenRouter", (402,), code="openrouter_in_flight_budget", remedy=_RATE),
    Fault(Effect.STOP, "Gemini", (429,), code=".*PerDay.*", remedy=_DAILY),
    Fault(Effect.STOP, "Gemini, OpenRouter", (429,), words=r"PerDay|free-models-per-day|limit: 0\b", remedy=_DAILY),
    Fault(Effect.STOP, "OpenAI, Anthropic, LiteLLM",
          code="insufficient_quota|billing_(hard_limit_reached|not_active|error)|budget_exceeded", remedy=_QUOTA),
    # Gemini's limit for a minute has the words that OpenAI has for an empty account.
    Fault(Effect.RETRY, "Gemini", (200, 429), code="RESOURCE_EXHAUSTED", remedy=_RATE),
    Fault(Effect.RETRY, "Gemini, behind a gateway", (429,), words=r"RESOURCE_EXHAUSTED|retry in \d", remedy=_RATE),
    Fault(Effect.STOP, "OpenRouter, Anthropic", (402,), remedy=_QUOTA),
    Fault(Effect.STOP, "OpenAI, Anthropic, LiteLLM",
          words=r"insufficient[_ ](quota|balance|credits)|exceeded your current quota|credit balance is too low"
                r"|specified API usage limits|Budget has been exceeded", remedy=_QUOTA),

    Fault(Effect.STOP, "any", (401,), remedy=_KEY),
    Fault(Effect.STOP, "OpenAI, Anthropic, Gemini", code="invalid_api_key|authentication_error|API_KEY_INVALID",
          remedy=_KEY),
    Fault(Effect.STOP, "Gemini", (400,), words="API key (not valid|expired)|pass a valid API key", remedy=_KEY),
    Fault(Effect.STOP, "OpenAI, Gemini", (400, 403), words="(territory|location is) not supported",
          remedy="The provider does not serve this machine's region."),
    # A firewall, or a guardrail that we do not know, may mind only one prompt.
    Fault(Effect.PROBE, "any", (403,), remedy=_KEY),

    Fault(Effect.STOP, "Azure", code="DeploymentNotFound", remedy="Check the deployment's name in the URL."),
    Fault(Effect.STOP, "any", (404, 405), remedy=_MODEL),
    Fault(Effect.STOP, "OpenAI", _INVALID, code="model_not_found", remedy=_MODEL),
    Fault(Effect.STOP, "LiteLLM, OpenRouter, transformers", _INVALID,
          words=r"(invalid|unknown|no such|not a valid) model|\bmodel\b.{0,200}(not found|does not exist)|is pinned to",
          remedy=_MODEL),
    Fault(Effect.STOP, "any", tuple(range(300, 400)), remedy="Redirects are not followed: give the final URL."),

    Fault(Effect.RETRY, "llama.cpp", (503,), words="^Loading model",
          remedy="Run the command again when the server has loaded its model."),
    Fault(Effect.RETRY, "any", (429,), remedy=_RATE),
    Fault(Effect.RETRY, "any", (408, 409, 425, *range(500, 600))),
    Fault(Effect.RETRY, "OpenAI, Anthropic, OpenRouter, Gemini", (200,),
          code="rate_limit_(exceeded|error)|(server|api|overloaded|timeout)_error|provider_(overloaded|unavailable)"
               "|timeout|UNAVAILABLE"),
    UNEXPLAINED,
)
"""The first that matches holds."""
# fmt: on
