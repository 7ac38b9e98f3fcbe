"""Reads the files of one Ascend capture. Each table comes from the text export, or else from the databases."""

import re
from collections.abc import Callable
from typing import IO, Any, TypeVar

import msgspec

from proflaunch.errors import TraceError, counted
from proflaunch.limits import TOO_DEEP, check_document_size
from proflaunch.notices import Notice
from proflaunch.runs import ascend as layout
from proflaunch.runs.record import Group
from proflaunch.runs.window_samples import SAMPLES_FILE, WindowSamples
from proflaunch.storage.location import Location
from proflaunch.traces.ascend import database
from proflaunch.traces.ascend.details import (
    ALLOCATIONS_FILE,
    MEMORY_FILE,
    read_described_kernels,
    read_memory,
    read_norm_allocations,
)
from proflaunch.traces.ascend.flops import read_peak_tflops
from proflaunch.traces.ascend.folders import INFO_FILE, OPERATORS_FILE, RAW_DATA, TRACE_FILE
from proflaunch.traces.ascend.groups import Metadata
from proflaunch.traces.ascend.host import HostSide, read_trace_view
from proflaunch.traces.ascend.kernels import KernelTable
from proflaunch.traces.ascend.links import MATRIX_FILE, MatrixFile, links, matrix_rows
from proflaunch.traces.ascend.operators import Operator, OperatorsFile, listed_operators
from proflaunch.traces.ascend.step_totals import StepTotals, read_step_totals
from proflaunch.traces.samples import checked_samples
from proflaunch.traces.timeline import EpochNs, Link, Memory
from proflaunch.traces.workers import Cores

T = TypeVar("T")
Opener = Callable[[Location], IO[bytes]]

_METADATA_FILE = "profiler_metadata.json"
_PROCESS_IN_NAME = re.compile(rf"(.*_\d+)_\d{{14,17}}{layout.CAPTURE_SUFFIX}")
_HOW_TO_PARSE = (
    "On a machine with torch_npu and CANN (msprof on PATH), run `proflaunch collect RUN` for a proflaunch run, "
    "or else torch_npu.profiler.profiler.analyse(FOLDER)"
)


class _Common(msgspec.Struct):
    schedule: dict[str, Any] | None = None


class _Config(msgspec.Struct):
    common_config: _Common = msgspec.field(default_factory=_Common)
    experimental_config: dict[str, Any] | None = None


class _End(msgspec.Struct):
    time_ns: EpochNs = msgspec.field(name="collectionTimeEnd", default=0)


class Info(msgspec.Struct):
    """The contents of profiler_info_<rank>.json."""

    config: _Config = msgspec.field(default_factory=_Config)
    end_info: _End = msgspec.field(default_factory=_End)

    @property
    def level(self) -> str | None:
        return (self.config.experimental_config or {}).get("_profiler_level")

    @property
    def active_steps(self) -> int:
        schedule = self.config.common_config.schedule or {}
        active = schedule.get("active", schedule.get("_active"))  # `_active` in captures from 2023
        return active if isinstance(active, int) else 0


class CaptureFiles:
    """A capture's files. One that cannot be read gives a warning, and only the data unique to it is lost."""

    def __init__(self, folder: Location, open_file: Opener, cores: Cores) -> None:
        self.folder = folder
        self.warnings: list[Notice] = []
        self._open, self._cores = open_file, cores
        self._sizes = folder.files()
        self._files = {name: folder / name for name in self._sizes if "/" not in name}
        inner = f"{layout.OUTPUT_FOLDER}/"
        self._files |= {name.removeprefix(inner): folder / name for name in self._sizes if name.startswith(inner)}
        # Windows may save a table as .CSV.
        self._files = {name.lower(): file for name, file in self._files.items()}
        self._main = next(filter(layout.MAIN_DATABASE.fullmatch, self._files), "")
        infos = list(filter(INFO_FILE.fullmatch, self._files))
        if len(infos) > 1:
            raise TraceError(f"it holds {' and '.join(infos)}, so several ranks wrote to it. Give each its own folder")
        self._info = infos[0] if infos else ""
        self.info = self._json(self._info, Info) or Info()

    def rank(self) -> int | None:
        """Returns the rank in the file names, if any. The device id is never used, since it only names the card."""
        matches = INFO_FILE.fullmatch(self._info), layout.MAIN_DATABASE.fullmatch(self._main)
        return next((int(match[1]) for match in matches if match and match[1]), None)

    def process(self) -> str:
        """Returns an id that the cycles of one process share, built from the folder's name and the settings."""
        match = _PROCESS_IN_NAME.fullmatch(self.folder.name)
        return f"{match[1]} {self.info.config}" if match else self.folder.path

    def metadata(self) -> Metadata:
        found = self._json(_METADATA_FILE, Metadata)
        return found or self._query(self._main, database.metadata) or Metadata()

    def communicators(self) -> dict[str, Group]:
        return (self._json(layout.COMMUNICATORS_FILE, layout.Communicators) or layout.Communicators()).groups

    def kernels(self) -> KernelTable | None:
        return self._read(layout.KERNELS_FILE, read_described_kernels) or self._query(self._main, database.kernels)

    def memory(self) -> Memory | None:
        memory = self._read(MEMORY_FILE, read_memory)
        if memory and (norms := self._read(ALLOCATIONS_FILE, read_norm_allocations)):
            memory.norm_allocations, memory.norm_gradient_allocations = norms
        return memory

    def host(self) -> HostSide:
        host = self._read(
            TRACE_FILE, lambda file: read_trace_view(file, self._cores.worth_using(self._size(TRACE_FILE)))
        )
        host = host or self._query(self._main, database.host_side) or HostSide()
        if host.skipped:
            events = counted(host.skipped, f"event of {TRACE_FILE} was", f"events of {TRACE_FILE} were")
            message = f"{events} too damaged to repair, and left out."
            self.warnings.append(Notice.of("events_skipped", message))
        return host

    def step_totals(self) -> list[StepTotals]:
        found = self._read(layout.STEPS_FILE, read_step_totals)
        return found or self._query(layout.ANALYSIS_DATABASE, database.step_totals) or []

    def operators(self) -> list[Operator]:
        return (
            self._read(OPERATORS_FILE, lambda file: listed_operators(self._decode(OPERATORS_FILE, file, OperatorsFile)))
            or self._query(layout.ANALYSIS_DATABASE, database.operators)
            or self._query(self._main, database.operators_without_sizes)
            or []
        )

    def links(self) -> list[Link]:
        listed = self._json(MATRIX_FILE, MatrixFile)
        return links(matrix_rows(listed) if listed else self._query(layout.ANALYSIS_DATABASE, database.matrix) or [])

    def peak_tflops(self) -> float | None:
        return self._read(layout.KERNELS_FILE, read_peak_tflops)

    def samples(self) -> WindowSamples | None:
        return checked_samples(self._json(SAMPLES_FILE, dict))

    def no_data_error(self) -> TraceError:
        """Returns the error that explains why the capture has neither kernels nor step totals."""
        wanted = f"{layout.KERNELS_FILE}, {layout.STEPS_FILE} or database"
        if any(map(layout.holds_device_times, self._files)):
            return TraceError(" ".join(notice.message for notice in self.warnings).rstrip("."))
        if self.info.level == "Level_none":
            return TraceError("it was recorded at level none, with no kernel times. Profile with +profile=npu_level1")
        if any(name.startswith(f"{layout.OUTPUT_FOLDER}/") for name in self._sizes):
            only = "holds only analyse.done" if self._outputs() == ["analyse.done"] else "has no device times"
            return TraceError(f"its parse failed: {layout.OUTPUT_FOLDER} {only}, with no {wanted}. {_HOW_TO_PARSE}")
        if any(re.match(RAW_DATA, name) for name in self._sizes):
            return TraceError(f"it is captured but not parsed yet: it has no {layout.OUTPUT_FOLDER}. {_HOW_TO_PARSE}")
        return TraceError(f"it has neither raw data nor a {wanted}. Copy the whole capture again")

    def _outputs(self) -> list[str]:
        return [name for name, file in self._files.items() if file.parent.name == layout.OUTPUT_FOLDER]

    def _size(self, name: str) -> int:
        return self._sizes[self._files[name].path.removeprefix(self.folder.path).lstrip("/")]

    def _json(self, name: str, shape: type[T]) -> T | None:
        return self._read(name, lambda file: self._decode(name, file, shape))

    def _decode(self, name: str, file: IO[bytes], shape: type[T]) -> T:
        check_document_size(self._size(name))
        return msgspec.json.decode(file.read().decode("utf-8-sig"), type=shape)

    def _read(self, name: str, reader: Callable[[IO[bytes]], T]) -> T | None:
        def read(location: Location) -> T:
            with self._open(location) as file:
                return reader(file)

        return self._read_or_warn(name, read)

    def _query(self, name: str, query: Callable[[database.Database], T]) -> T | None:
        def read(location: Location) -> T:
            with database.open_database(location) as opened:
                return query(opened)

        return self._read_or_warn(name, read)

    def _read_or_warn(self, name: str, read: Callable[[Location], T]) -> T | None:
        if name not in self._files:
            return None
        try:
            return read(self._files[name])
        except TraceError as error:
            cause = str(error)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause = f"it is damaged ({error}). Copy it again"
        except RecursionError:
            cause = TOO_DEEP
        except OSError as error:
            cause = f"it cannot be read ({error.strerror or error})"
        if (notice := Notice.of("ascend_file_unusable", f"{name} is left out: {cause}.")) not in self.warnings:
            self.warnings.append(notice)
        return None
