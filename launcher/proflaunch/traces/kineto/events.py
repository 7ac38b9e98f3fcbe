"""The events that torch.profiler writes, reduced to the fields that we use. Other fields are not parsed."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache, lru_cache, reduce
from itertools import islice
from operator import or_
from typing import Any

import msgspec

from proflaunch.traces.blocks import Text
from proflaunch.traces.times import ABSENT

_NO_VALUE = msgspec.Raw(b"null")

# Below this many microseconds a float64 still resolves nanoseconds.
_EXACT_FLOAT_US = 2.0**43
_EPOCH_TIME_WITH_DECIMALS = re.compile(rb'"ts"\s*:\s*"?\d{13,}\.')


_WIDTHS = {
    8: ("double", "long int", "long", "c10::complex<float>"),
    4: ("float", "int"),
    2: ("c10::bfloat16", "c10::half", "short int", "bfloat16", "half", "short"),
    1: ("bool", "unsigned char", "signed char", "byte", "char"),
}
_WIDTH_OF_TYPE = {name: width for width, names in _WIDTHS.items() for name in names}


class Arguments(msgspec.Struct, gc=False, frozen=True):
    sequence: int = msgspec.field(name="Sequence number", default=ABSENT)
    forward_thread: int = msgspec.field(name="Fwd thread id", default=0)
    input_types: msgspec.Raw = msgspec.field(name="Input type", default=_NO_VALUE)
    input_dims: msgspec.Raw = msgspec.field(name="Input Dims", default=_NO_VALUE)
    input_values: msgspec.Raw = msgspec.field(name="Concrete Inputs", default=_NO_VALUE)
    correlation: int = ABSENT
    collective: str | None = msgspec.field(name="Collective name", default=None)
    elements_in: int = msgspec.field(name="In msg nelems", default=0)
    elements_out: int = msgspec.field(name="Out msg nelems", default=0)
    dtype: Any = None
    group: str | int | None = msgspec.field(name="Process Group Name", default=None)
    group_description: str | None = msgspec.field(name="Process Group Description", default=None)


class DetailedArguments(Arguments, gc=False, frozen=True):
    """Adds the arguments of `[memory]` events. A separate class, since each field slows decoding of every event."""

    allocated: int = msgspec.field(name="Total Allocated", default=0)
    reserved: int = msgspec.field(name="Total Reserved", default=0)
    change: int = msgspec.field(name="Bytes", default=0)
    device_type: int = msgspec.field(name="Device Type", default=0)


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = ABSENT  # only complete ("X") events have one
    args: Arguments = Arguments()


class DetailedEvent(Event, gc=False):
    args: DetailedArguments = DetailedArguments()


class _ExactTime(msgspec.Struct, gc=False):
    ts: Decimal = Decimal(0)


def _by_phase(event: type[Event]) -> Any:
    """Returns a union that decodes flows, a third of a device's events, to objects with no fields."""
    kinds = [msgspec.defstruct("Event", [], bases=(event,), tag_field="ph", tag=tag, gc=False) for tag in "XiMC"]
    blank = {"cat": "", "ts": 0.0}
    kinds += [msgspec.defstruct("Flow", [], namespace=blank, tag_field="ph", tag=tag, gc=False) for tag in "sf"]
    return reduce(or_, kinds)


@cache
def _decoders(detailed: bool) -> list[Callable[[Text], list[Any]]]:
    event: Any = DetailedEvent if detailed else Event
    return [msgspec.json.Decoder(list[each], strict=False).decode for each in (_by_phase(event), event)]  # type: ignore[valid-type]


_decode_exact_times = msgspec.json.Decoder(list[_ExactTime]).decode


def decode_events(piece: Text, detailed: bool = False) -> list[Event]:
    """Decodes a JSON list of events. A flow may have only `cat`, which is then empty."""
    decode_by_phase, decode = _decoders(detailed)
    try:
        events = decode_by_phase(piece)
    except msgspec.ValidationError:  # an event with another phase, or none
        events = decode(piece)
    if (_has_epoch_times(events) or _has_epoch_times(reversed(events))) and _EPOCH_TIME_WITH_DECIMALS.search(piece):
        # Traces from April and May 2024 have epoch times with decimals, which need a Decimal to stay exact.
        for event, exact in zip(events, _decode_exact_times(piece), strict=True):
            if isinstance(event, Event):
                event.ts = exact.ts  # type: ignore[assignment]
    return events


def _has_epoch_times(events: Iterable[Event]) -> bool:
    return any(time >= _EXACT_FLOAT_US for time in islice((event.ts for event in events if event.ts), 8))


def type_width(name: object) -> int | None:
    text = str(name).lower()
    return 1 if "float8" in text else _WIDTH_OF_TYPE.get(text)


def largest_input(arguments: Arguments) -> tuple[int, int | None]:
    """Returns the element count and width of an operator's largest input. A tensor list has no recorded width."""
    return _largest_input(bytes(arguments.input_dims), bytes(arguments.input_types))


@lru_cache(1 << 10)
def _largest_input(recorded_shapes: bytes, recorded_types: bytes) -> tuple[int, int | None]:
    try:
        shapes, types = msgspec.json.decode(recorded_shapes), msgspec.json.decode(recorded_types)
        inputs = [(_elements(shape), type_width(name)) for shape, name in zip(shapes, types, strict=False)]
    except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
        return 0, None
    return max(inputs, key=lambda each: each[0], default=(0, None))


def _elements(shape: list[Any]) -> int:
    if shape and isinstance(shape[0], list):
        return sum(map(_elements, shape))
    return int(math.prod(map(float, shape))) if shape else 0
