"""The table of serving programs, with all that differs between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from safety_asserts.core.secrets import flags_in

HOST = "127.0.0.1"
ADAPTER_NAME = "adapter-under-test"


@dataclass(frozen=True, kw_only=True)
class Lora:
    """How a server is given a PEFT adapter, and how a request chooses it."""

    flags: tuple[str, ...]
    """`{path}` is the adapter's folder, and `{rank}` the least of `ranks` that holds it."""
    ranks: tuple[int, ...] = ()
    model: str
    """A request's model. `{base}` is the name that the server gives the base model."""
    body: Mapping[str, str] = field(default_factory=dict)
    vision_flag: str | None = None
    """The flag without which the server skips an adapter's layers outside the language model."""
    takes_rslora: bool = False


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
    lora: Lora | None = None
    in_flight: int
    """How many requests keep it full."""
    abbreviates: bool = False
    """Whether it accepts an abbreviated flag, such as --hos for --host."""
    address_flags: tuple[str, ...]
    """Refused flags that change where it listens, who may ask it, or where it logs. `*` stands for any text."""
    weights_flags: tuple[str, ...]
    """Refused flags that can make other weights answer."""
    environment: Mapping[str, str] = field(default_factory=dict)
    withheld_variables: tuple[str, ...] = ()
    """Variables that are not passed on, since they would do what a refused flag does."""
    own_variables: tuple[str, ...] = ()
    """Variables that can change its replies, and so are part of their key."""


# fmt: off
VLLM = ServerKind(
    prefix="vllm",
    title="vLLM",
    program="vllm",
    subcommand=("serve",),
    install="pip install vllm",
    lora=Lora(
        flags=("--enable-lora", "--lora-modules", f"{ADAPTER_NAME}={{path}}", "--max-lora-rank", "{rank}"),
        ranks=(8, 16, 32, 64, 128, 256, 320, 512),
        model=ADAPTER_NAME,
        vision_flag="--enable-tower-connector-lora",
        takes_rslora=True,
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
    # Older releases read only lora_path, and answer from the base whatever model a request names.
    lora=Lora(
        flags=("--enable-lora", "--lora-paths", f"{ADAPTER_NAME}={{path}}"),
        model=f"{{base}}:{ADAPTER_NAME}",
        body={"lora_path": ADAPTER_NAME},
    ),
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
    withheld_variables=("LLAMA_ARG_*", "LLAMA_API_KEY", "LLAMA_CHAT_TEMPLATE_KWARGS", "LLAMA_LOG_FILE"),
)
# fmt: on

SERVER_KINDS = (VLLM, SGLANG, LLAMACPP)


def plain_flags(arguments: Sequence[str]) -> list[tuple[str, str]]:
    """Return each flag in its plain spelling, with its first value. Servers read `_` as `-`, and vLLM takes `--a.b`."""
    return [(flag.partition(".")[0].replace("_", "-"), "".join(values[:1])) for flag, values in flags_in(arguments)]
