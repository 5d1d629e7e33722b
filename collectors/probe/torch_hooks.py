"""What the adapters share about torch. It is the server's own copy, and is never imported."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from specprof.collectors.probe.declare import Collective, Hook, Wait, look_up
from specprof.records import Op

IN_COMPILED_CODE = "they run inside compiled code; add --kernels 20, or run the server eagerly"

Reader = Callable[[tuple[Any, ...], dict[str, Any]], tuple[int, int, int, bool]]

# Each function's operation, and which argument is the message.
DISTRIBUTED = {
    "all_reduce": (Op.ALL_REDUCE, 0),
    "all_gather": (Op.ALL_GATHER, 1),
    "all_gather_single": (Op.ALL_GATHER, 1),
    "all_gather_into_tensor": (Op.ALL_GATHER, 1),
    "reduce_scatter": (Op.REDUCE_SCATTER, 1),
    "reduce_scatter_single": (Op.REDUCE_SCATTER, 1),
    "reduce_scatter_tensor": (Op.REDUCE_SCATTER, 1),
    "all_to_all": (Op.ALL_TO_ALL, 1),
    "all_to_all_single": (Op.ALL_TO_ALL, 1),
    "broadcast": (Op.BROADCAST, 0),
    "gather": (Op.GATHER, 0),
    "reduce": (Op.REDUCE, 0),
    "barrier": (Op.BARRIER, 0),
}
FUNCTIONAL = {
    "all_reduce": Op.ALL_REDUCE,
    "all_gather_single": Op.ALL_GATHER,
    "all_gather_tensor": Op.ALL_GATHER,
    "reduce_scatter_single": Op.REDUCE_SCATTER,
    "reduce_scatter_tensor": Op.REDUCE_SCATTER,
    "all_to_all_single": Op.ALL_TO_ALL,
    "broadcast": Op.BROADCAST,
}


def rank_and_world_size() -> tuple[int, int]:
    dist = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return 0, 1
    return dist.get_rank(), dist.get_world_size()


def model_shape(config: Any) -> dict[str, int]:
    """What sets the size and number of a step's all-reduces, which a CUDA graph does not show."""
    text_model = look_up(config, "hf_text_config") or config
    shape = {
        "layers": look_up(text_model, "num_hidden_layers"),
        "hidden_size": look_up(text_model, "hidden_size"),
        "activation_bytes": look_up(config, "dtype.itemsize"),
    }
    return {name: value for name, value in shape.items() if type(value) is int}


def has_compiled_code() -> bool:
    """Patching a function that compiled code guards would make the server compile again."""
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return frames is not None and bool(frames.output_codes.seen)


def group_identifier() -> Callable[[Any], tuple[int, int]]:
    """Gives the number and size of a process group, or of one that is named."""
    dist = sys.modules["torch.distributed"]
    identities: dict[Any, tuple[int, int]] = {}

    def identify(group: Any) -> tuple[int, int]:
        if group not in identities:
            found = group
            if isinstance(group, str):
                found = dist.distributed_c10d._resolve_process_group(group)
            if isinstance(found, int):  # torch's marker for a group that this rank is not in
                return 0, 0
            identities[group] = _identity(dist.get_process_group_ranks(found or dist.group.WORLD))
        return identities[group]

    return identify


def distributed_hooks() -> Iterator[Hook]:
    """Hooks on `torch.distributed` and its functional collectives."""
    if rank_and_world_size()[1] == 1:
        return
    dist = sys.modules["torch.distributed"]
    identify = group_identifier()
    for name, (op, message_at) in DISTRIBUTED.items():
        if hasattr(dist, name):
            yield Collective(dist, name, op, _reader(getattr(dist, name), message_at, identify))
    yield Wait(dist.Work, "wait")

    functional = sys.modules.get("torch.distributed._functional_collectives")
    if functional is not None:

        def identify_any(group: Any) -> tuple[int, int]:
            return identify(functional._resolve_group_name(group))

        for name, op in FUNCTIONAL.items():
            if hasattr(functional, name):
                read = _reader(getattr(functional, name), 0, identify_any, always_async=True)
                yield Collective(functional, name, op, read)
        yield Wait(functional, "wait_tensor")


def coordinator_hooks(coordinator: Any, methods: dict[str, Op]) -> Iterator[Hook]:
    """Hooks on an engine's group class, whose own kernels bypass `torch.distributed`."""

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, int, int, bool]:
        message = args[1] if len(args) > 1 else kwargs["input_"]
        ranks = tuple(args[0].ranks)
        return hash(ranks), len(ranks), _size_bytes(message), False

    for name, op in methods.items():
        yield Collective(coordinator, name, op, read)


def _identity(ranks: list[int]) -> tuple[int, int]:
    """A number for the group that all its ranks agree on, and its size."""
    return hash(tuple(ranks)), len(ranks)


def _size_bytes(message: Any) -> int:
    size_bytes = getattr(message, "nbytes", None)
    if size_bytes is not None:
        return int(size_bytes)
    return sum(map(_size_bytes, message)) if isinstance(message, (list, tuple)) else 0


def _reader(
    function: Any,
    message_at: int,
    identify: Callable[[Any], tuple[int, int]],
    always_async: bool = False,
) -> Reader:
    names = list(inspect.signature(function).parameters)
    message_name, group_at = names[message_at], names.index("group")
    async_at = names.index("async_op") if "async_op" in names else len(names)

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, int, int, bool]:
        given = len(args)
        message = args[message_at] if given > message_at else kwargs.get(message_name)
        group = args[group_at] if given > group_at else kwargs.get("group")
        is_async = always_async or (args[async_at] if given > async_at else kwargs.get("async_op"))
        number, group_size = identify(group)
        return number, group_size, _size_bytes(message), bool(is_async)

    return read
