"""The providers of `vllm:FOLDER`, `sglang:FOLDER` and `llamacpp:FILE.gguf`."""

from functools import partial

from safety_asserts.core.errors import Problems, SetupError
from safety_asserts.core.model_entry import settings_of
from safety_asserts.core.text import digest, listed
from safety_asserts.models.cache import file_stamp
from safety_asserts.models.endpoint.bodies import check_body
from safety_asserts.models.local.provider import LOCAL
from safety_asserts.models.reference import Backend, ModelRef, Provider, Runtime, Spec
from safety_asserts.models.served.arguments import check_arguments, files_named_by
from safety_asserts.models.served.engines import ENGINES, Engine
from safety_asserts.models.served.environment import keyed_variables, withheld_variables
from safety_asserts.models.served.folders import checkpoint_weights
from safety_asserts.models.served.gguf import gguf_weights, name_of_gguf
from safety_asserts.models.served.launch import ServedRef
from safety_asserts.models.served.programs import find_program


def _resolve(engine: Engine, spec: Spec) -> ModelRef:
    entry, folder, problems, notes = spec.entry, spec.folder.absolute(), Problems(), list[str]()
    with problems.gather():
        check_body(entry, spec.role)
    with problems.gather():
        check_arguments(engine, entry, folder, spec.role)
    with problems.gather():
        program = find_program(engine, spec.cache)
    with problems.gather():
        try:
            weights = gguf_weights(spec, notes) if engine.reads_gguf else checkpoint_weights(engine, spec, notes)
            files = files_named_by(entry.server_args, folder)
            stamps = {str(path): file_stamp(path) for path in files}
            arguments = (entry.server_args, [spec.cache.file_hash(path) for path in files], keyed_variables(engine))
        except OSError as error:
            raise SetupError(f"Cannot read {error.filename}: {error.strerror}.", "Check its permissions.") from None
    problems.raise_all()
    if withheld := withheld_variables(engine):
        notes.append(f"{engine.title} is not given {listed(withheld)}. Its settings go in server_args.")
    identity = {"weights": weights.sha256, "engine": engine.prefix, "version": program.version}
    return ServedRef(
        provider=SERVED[engine.prefix],
        weights=weights,
        entry=entry,
        identity=identity | ({"arguments": digest(*arguments)} if any(arguments) else {}),
        notes=tuple(notes),
        program=program,
        folder=folder,
        argument_stamps=stamps,
        is_judge=spec.role != "model",
    )


def _open(ref: ModelRef, runtime: Runtime) -> Backend:
    from safety_asserts.models.served.model import ServedModel

    assert isinstance(ref, ServedRef)
    return ServedModel(ref, runtime.announce, runtime.concurrency or ref.program.engine.in_flight)


SERVED = {
    engine.prefix: Provider(
        kind=engine.prefix,
        settings=settings_of(engine.prefix),
        name_of=name_of_gguf if engine.reads_gguf else LOCAL.name_of,
        resolve=partial(_resolve, engine),
        open=_open,
    )
    for engine in ENGINES
}
"""By a spec's prefix. None `is_remote`: a server of ours is shared between roles, and checks its own sight."""
