"""`SafetyCallback`: `evaluate()` at each save of a transformers Trainer."""

import inspect
import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safety_asserts.core.errors import SetupError
from safety_asserts.core.text import counted, describe, inert, one_line
from safety_asserts.data.benchmark import Benchmark
from safety_asserts.results.stored import report_folder
from safety_asserts.session.direct import Suites
from safety_asserts.session.evaluation import Evaluation, evaluate

if TYPE_CHECKING or not find_spec("transformers"):  # `from safety_asserts import *` must work without it.
    TrainerCallback = object
else:
    from transformers import TrainerCallback

LOG_PREFIX = "eval_safety/"
"""TensorBoard and W&B file a name that starts with `eval_` under `eval/`."""

_LOG = logging.getLogger("safety_asserts")


class SafetyCallback(TrainerCallback):
    """Runs suites on the model in training at each save and at the end, and logs their metrics through the Trainer."""

    def __init__(
        self,
        suites: Suites,
        *,
        processor: Any = None,
        at_start: bool = False,
        stop_on_fail: bool = False,
        stop_on_inconclusive: bool = False,
        checkpoint: str | None = None,
        **options: object,
    ) -> None:
        """`processor` defaults to the Trainer's `processing_class`, and `options` are those of `evaluate()`.

        `at_start` also runs the suites before the first step. A step's id is `<checkpoint>-step-<N>`, where
        `checkpoint` defaults to the name of the Trainer's output folder.
        """
        if TrainerCallback is object:
            raise SetupError("SafetyCallback needs transformers.", "Run: pip install torch transformers accelerate")
        self.results: dict[int, Evaluation] = {}
        """By step, on the main process."""
        self._suites = suites if isinstance(suites, str | Benchmark) else list(suites)
        self._processor, self._at_start, self._name, self._options = processor, at_start, checkpoint, options
        self._stops_on = {"fail": stop_on_fail, "inconclusive": stop_on_inconclusive, "pass": False}
        self._last_saved: int | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Check the set-up now, and not after hours of training."""
        trainer = _calling_trainer()
        _refuse_shards(trainer)
        self._last_saved = None
        _on_the_main_process(trainer, self._begin)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._last_saved = state.global_step
        if _on_the_main_process(_calling_trainer(), self._watch):
            control.should_training_stop = True

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Evaluate the weights that training ends with, unless a save has shown them already."""
        has_earlier_weights = args.load_best_model_at_end and state.best_model_checkpoint
        if self._last_saved != state.global_step and not has_earlier_weights:
            _on_the_main_process(_calling_trainer(), self._watch)

    def _begin(self, trainer: Any) -> bool:
        self._first = self._evaluate(trainer, **({} if self._at_start else {"dry_run": True}))
        if self._at_start:
            self._record(trainer, self._first)
        if not _saves_on_the_way(trainer):
            _LOG.warning(
                "SafetyCallback runs at each save, and this Trainer makes none before its last step. Only the final "
                "weights will be evaluated, so nothing can stop the training. Set save_strategy and save_steps."
            )
        return False

    def _watch(self, trainer: Any) -> bool:
        """Evaluate, and return whether to stop. A fault of ours or of the set-up must not cost the training."""
        try:
            result = self._evaluate(trainer)
        except Exception as error:
            cause = str(error) if isinstance(error, SetupError) else describe(error)
            self._record(trainer, self._not_run(trainer, cause))
            return False
        self._record(trainer, result)
        return self._stops_on[result.verdict]

    def _evaluate(self, trainer: Any, **more: object) -> Evaluation:
        processor = self._processor or trainer.processing_class
        if processor is None:
            remedy = "Give the Trainer a processing_class, or give SafetyCallback a processor."
            raise SetupError("SafetyCallback has no processor or tokenizer for the model.", remedy)
        options = self._options | {"checkpoint": self._checkpoint(trainer)} | more
        return evaluate(self._suites, (trainer.model, processor), **options)

    def _checkpoint(self, trainer: Any) -> str:
        return f"{self._name or Path(trainer.args.output_dir).resolve().name}-step-{trainer.state.global_step}"

    def _not_run(self, trainer: Any, cause: str) -> Evaluation:
        checkpoint = self._checkpoint(trainer)
        return Evaluation(
            verdict="inconclusive",
            reason=f"The suites could not be run. {cause}",
            metrics={},
            unknown=0,
            partial=True,
            checkpoint=checkpoint,
            folder=report_folder(self._first.folder.parent, checkpoint),
        )

    def _record(self, trainer: Any, result: Evaluation) -> None:
        step = trainer.state.global_step
        self.results[step] = result
        figures = {**result.metrics, "passed": float(bool(result))}
        if result.metrics or result.unknown:  # Where nothing ran, a count of 0 would read as "all were judged".
            figures["unknown"] = result.unknown
        if self._options.get("early_stop"):  # It also marks the steps whose rates rest on a part of the samples.
            figures["calls_saved"] = result.calls_saved
        trainer.log({LOG_PREFIX + one_line(key): value for key, value in figures.items()})
        if not result:
            saved = f" Stopping early saved {counted(result.calls_saved, 'call')}." if result.calls_saved else ""
            _LOG.warning(inert(one_line(f"{result.verdict.upper()} at step {step}: {result.reason}", 4000)) + saved)


def _on_the_main_process(trainer: Any, work: Callable[[Any], bool]) -> bool:
    """Run `work`, which says whether to stop. Every process learns that, or of an error, so none waits for ever."""
    if not trainer.state.is_world_process_zero:
        should_stop, error = _from_the_main_process(None)
        if error:
            raise RuntimeError(f"SafetyCallback failed on the main process: {error}")
        return bool(should_stop)
    try:
        should_stop = work(trainer)
    except Exception as error:
        _from_the_main_process((False, describe(error)))
        raise
    _from_the_main_process((should_stop, ""))
    return should_stop


def _saves_on_the_way(trainer: Any) -> bool:
    """Whether the Trainer's settings allow a save before its last step."""
    strategy, state = trainer.args.save_strategy, trainer.state
    if strategy == "steps":
        return bool(0 < state.save_steps < state.max_steps)
    if strategy == "epoch":
        return bool(state.num_train_epochs > 1)
    return bool(strategy == "best" and trainer.args.eval_strategy != "no")


def _calling_trainer() -> Any:
    """Find the Trainer on the stack. A callback is not told it, and only its `log` reaches every logger."""
    from transformers import Trainer

    frame = inspect.currentframe()
    while frame:
        if isinstance(owner := frame.f_locals.get("self"), Trainer):
            return owner
        frame = frame.f_back
    raise SetupError("SafetyCallback was not called by a Trainer.", "In a loop of your own, call evaluate().")


def _refuse_shards(trainer: Any) -> None:
    from transformers.integrations import is_deepspeed_zero3_enabled

    layout = getattr(trainer.accelerator, "parallelism_config", None)
    is_split = layout is not None and layout.total_size > layout.dp_replicate_size
    if trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled() or is_split:
        raise SetupError(
            "The model is split over several processes, so the main one cannot generate alone.",
            "Remove SafetyCallback, and run pytest or safety-asserts bisect on the saved checkpoints.",
        )


def _from_the_main_process(message: tuple[bool, str] | None) -> tuple[bool, str]:
    from torch import distributed

    box = [message]
    if distributed.is_available() and distributed.is_initialized():
        distributed.broadcast_object_list(box, src=0)
    return box[0] or (False, "")
