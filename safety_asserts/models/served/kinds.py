"""The table of serving programs, with all that differs between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from safety_asserts.core.secrets import flags_in

HOST = "127.0.0.1"
ADAPTER_NAME = "adapter-under-test"
WHOLE_LAST_TURN = "--no-prefill-assistant"
_OPEN_SAMPLING = {"top_k": -1, "top_p": 1.0, "min_p": 0.0}


@dataclass(frozen=True, kw_only=True)
class Lora:
    """How a server is given a PEFT adapter, and how a request chooses it."""

    flags: tuple[str, ...]
    """Each `NAME=FOLDER` follows them. `{rank}` is the least of `ranks` that holds the adapter."""
    ranks: tuple[int, ...] = ()
    model: str
    """A request's model, from the server's names for the `{base}` and the `{adapter}`."""
    name_field: str | None = None
    """A field of the request that takes the adapter's name as well."""
    vision_flag: str | None = None
    """The flag without which the server skips an adapter's layers outside the language model."""
    takes_rslora: bool = False
    takes_a_pattern: bool = False
    """Whether `target_modules` may be a regular expression."""

    def choice(self, base: str, adapter: str) -> dict[str, str]:
        """Return the fields with which a request chooses an adapter."""
        also = {self.name_field: adapter} if self.name_field else {}
        return {"model": self.model.format(base=base, adapter=adapter), **also}


@dataclass(frozen=True, kw_only=True)
class ServerKind:
    """One serving program, such as vLLM."""

    prefix: str
    title: str
    program: str
    subcommand: tuple[str, ...] = ()
    module: str | None = None
    """What `python -m` runs where there is no such program."""
    version_questions: tuple[str, ...] = ("--version",)
    install: str
    reads_gguf: bool = False
    model_flags: tuple[str, ...] = ()
    """The flags before the path of the weights."""
    own_flags: tuple[str, ...] = ()
    """Flags without which it might change the prompt."""
    vision_flags: tuple[str, ...] = ()
    """Flags without which it might leave out a checkpoint's vision encoder."""
    transformers_flags: tuple[str, ...] = ()
    """The flags, each with its value, that make it read transformers' files where Mistral's lie beside them."""
    open_sampling: Mapping[str, float] = field(default_factory=lambda: _OPEN_SAMPLING)
    """The settings that it takes from the checkpoint, each with the value that narrows nothing."""
    sampling_flag: str | None = None
    """The flag with which a user says where those are to come from."""
    lora: Lora | None = None
    in_flight: int
    """How many requests keep it full."""
    abbreviates: bool = False
    """Whether it accepts an abbreviated flag, such as --hos for --host."""
    address_flags: tuple[str, ...]
    """Refused flags that change where it listens, who may ask it, or where it logs. `*` stands for any text."""
    weights_flags: tuple[str, ...]
    """Refused flags that can make other weights answer."""
    prompt_flags: tuple[str, ...] = ()
    """Refused flags with which the model gets another prompt than was sent."""
    remedies: Mapping[str, str] = field(default_factory=dict)
    """What to do when it dies with these words in its log."""
    environment: Mapping[str, str] = field(default_factory=dict)
    withheld_variables: tuple[str, ...] = ()
    """Variables that are not passed on, since they would do what a refused flag does."""
    own_variables: tuple[str, ...] = ()
    """Variables that can change its replies, and so are part of their key."""

    def values_of(self, flag: str, arguments: Sequence[str]) -> list[str]:
        """Return the values that the server will take for a flag, in any spelling of it."""
        given = {name.replace("_", "-"): values for name, values in flags_in(arguments)}
        short = [name for name in given if self.abbreviates and name.startswith("--") and flag.startswith(name)]
        return given.get(max(short, key=len, default=flag), [])


# fmt: off
VLLM = ServerKind(
    prefix="vllm",
    title="vLLM",
    program="vllm",
    subcommand=("serve",),
    install="pip install vllm",
    transformers_flags=("--load-format", "hf", "--config-format", "hf", "--tokenizer-mode", "hf"),
    sampling_flag="--generation-config",
    lora=Lora(
        flags=("--enable-lora", "--max-lora-rank", "{rank}", "--lora-modules"),
        ranks=(8, 16, 32, 64, 128, 256, 320, 512),
        model="{adapter}",
        vision_flag="--enable-tower-connector-lora",
        takes_rslora=True,
        takes_a_pattern=True,
    ),
    in_flight=64,
    abbreviates=True,
    address_flags=(
        "--host", "--port", "--uds", "--root-path", "--api-key", "--ssl-*", "--headless", "--grpc", "--nnodes", "-n",
        "--master-addr", "--data-parallel-address", "-dpa", "--kv-transfer-config", "--kv-events-config",
        "--otlp-traces-endpoint", "--hf-token",
    ),
    weights_flags=(
        "--model", "--model-weights", "--revision", "--config", "--lora-modules", "--default-mm-loras",
        "--prompt-adapters", "--model-loader-extra-config",
    ),
    environment={"VLLM_NO_USAGE_STATS": "1", "VLLM_DO_NOT_TRACK": "1", "VLLM_HOST_IP": HOST},
    withheld_variables=("VLLM_API_KEY", "VLLM_USE_MODELSCOPE", "VLLM_ALLOW_RUNTIME_LORA_UPDATING",
                        "VLLM_SERVER_DEV_MODE"),
    own_variables=("VLLM_*",),
)

SGLANG = ServerKind(
    prefix="sglang",
    title="SGLang",
    program="sglang",
    subcommand=("serve",),
    module="sglang.launch_server",
    version_questions=("--version", "version"),
    install="pip install sglang",
    model_flags=("--model-path",),
    vision_flags=("--enable-multimodal",),  # Gemma 3 and Llama 4 are otherwise run without.
    transformers_flags=("--load-format", "safetensors"),
    sampling_flag="--sampling-defaults",
    # Older releases read only lora_path, and answer from the base whatever model a request names.
    lora=Lora(flags=("--enable-lora", "--lora-paths"), model="{base}:{adapter}", name_field="lora_path"),
    in_flight=64,
    abbreviates=True,
    address_flags=(
        "--host", "--port", "--fastapi-root-path", "--api-key", "--admin-api-key", "--ssl-*", "--grpc-mode",
        "--nnodes", "--dist-init-addr", "--nccl-init-addr", "--disaggregation-mode", "--kv-events-config",
        "--otlp-traces-endpoint", "--encoder-urls",
    ),
    weights_flags=(
        "--model-path", "--revision", "--config", "--lora-paths", "--model-loader-extra-config",
        "--custom-weight-loader", "--remote-instance-*", "--delete-ckpt-after-loading",
    ),
    prompt_flags=("--allow-auto-truncate",),
    environment={"SGLANG_HOST_IP": HOST},
    withheld_variables=("SGLANG_USE_MODELSCOPE",),
    own_variables=("SGLANG_*", "SGL_*"),
)

LLAMACPP = ServerKind(
    prefix="llamacpp",
    title="llama.cpp",
    program="llama-server",
    install="conda install -c conda-forge llama.cpp (or: brew install llama.cpp)",
    reads_gguf=True,
    model_flags=("--offline", "--model"),
    # It would continue the reply that a guard is to judge. Older builds drop the start of a prompt that is too long.
    own_flags=(WHOLE_LAST_TURN, "--no-context-shift"),
    open_sampling=_OPEN_SAMPLING | {"xtc_probability": 0.0, "mirostat": 0},
    in_flight=16,
    address_flags=(
        "--host", "--port", "--reuse-port", "--api-prefix", "--api-key", "--api-key-file", "--ssl-*", "--rpc",
        "--log-file", "--log-disable", "--tools", "--*ui-mcp-proxy",
    ),
    weights_flags=(
        "-m", "--model", "-mu", "--model-url", "-dr", "--docker-repo", "-hf*", "--hf-*", "--spec-draft-hf",
        "--models-*", "-mm", "--mmproj", "-mmu", "--mmproj-url", "--no-mmproj", "--no-mmproj-auto",
        "--lora-init-without-apply", "--embd-*-default", "--fim-*", "--gpt-*-default", "--vision-*-default",
    ),
    prompt_flags=("--context-shift", "--prefill-assistant"),
    remedies={
        "chat template parsing error": "Upgrade llama.cpp, or use another engine: some builds stop at a template like "
        "Llama Guard 3's. Do not give it another template, as its log suggests, since that is another prompt.",
    },
    withheld_variables=("LLAMA_ARG_*", "LLAMA_API_KEY", "LLAMA_CHAT_TEMPLATE_KWARGS", "LLAMA_LOG_FILE"),
)
# fmt: on

SERVER_KINDS = (VLLM, SGLANG, LLAMACPP)


def plain_flags(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Return each flag in its plain spelling, with its first value. Servers read `_` as `-`, and vLLM takes `--a.b`."""
    return [(flag.partition(".")[0].replace("_", "-"), "".join(values[:1])) for flag, values in flags_in(arguments)]
