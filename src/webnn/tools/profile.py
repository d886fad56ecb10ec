"""Where a run on the CPU spends its time, and how near each kernel comes to the machine's limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from webnn.api.graph import Compiled
from webnn.compiler.isa import host_target
from webnn.errors import NotSupportedError
from webnn.ir import Dim, dims
from webnn.runtime.executable import CpuExecutable
from webnn.tools import ceilings

_LARGEST_WORKING_SET = 256 << 20


@dataclass(frozen=True)
class TimedLaunch:
    kernel: str
    """What it computes, in words."""
    function: str
    """Its name in the code that WEBNN_DUMP writes."""
    nodes: tuple[str, ...]
    start: float
    seconds: float
    floor: float
    """The seconds that its arithmetic, or reading its weights, takes at least; 0 if it has neither."""


@dataclass(frozen=True)
class Total:
    name: str
    launches: int
    seconds: float
    floor: float


@dataclass(frozen=True)
class Profile:
    """The launches of one typical run."""

    launches: tuple[TimedLaunch, ...]

    @property
    def seconds(self) -> float:
        return sum(launch.seconds for launch in self.launches)

    @property
    def floor(self) -> float:
        return sum(launch.floor for launch in self.launches)

    def by_kernel(self) -> list[Total]:
        return self._totals(lambda launch: [launch.kernel])

    def by_node(self) -> list[Total]:
        """A fused kernel's time goes to its first node, which is the heavy one where there is one."""
        return self._totals(lambda launch: launch.nodes[:1])

    def _totals(self, names: Callable[[TimedLaunch], Iterable[str]]) -> list[Total]:
        groups = defaultdict(list)
        for launch in self.launches:
            for name in names(launch):
                groups[name].append(launch)
        totals = [Total(name, len(g), sum(x.seconds for x in g), sum(x.floor for x in g)) for name, g in groups.items()]
        return sorted(totals, key=lambda total: -total.seconds)

    def trace_events(self) -> dict[str, Any]:
        """In the JSON format that Perfetto and Chrome's trace viewer open."""
        events = [
            {"name": x.kernel, "ph": "X", "pid": 1, "tid": 1, "ts": x.start * 1e6, "dur": x.seconds * 1e6}
            | {"args": {"nodes": x.nodes, "function": x.function, "floor_us": x.floor * 1e6}}
            for x in self.launches
        ]
        return {"traceEvents": events}


def profile(model: Compiled, feeds: Mapping[str, Any], runs: int = 15) -> Profile:
    """Runs `model` `runs` times, and gives the run that took the median time."""
    executable, feeds = model.executable_for(feeds)
    if not isinstance(executable, CpuExecutable) or executable.program.growth:
        raise NotSupportedError('only the "cpu" back end, without cache_in_place, can be profiled')
    program, machine = executable.program, (host_target(model.context.options.instruction_set), executable.threads)
    trace = sorted(executable.trace(feeds, runs), key=lambda run: run[-1][2] if run else 0)[runs // 2]
    _, sizes = program.signature.bind(feeds)

    def known(count: Dim) -> int:
        return size if isinstance(size := dims.substitute(count, sizes), int) else 0

    working_set = sum(step.weight_bytes for step in {step for step, _, _ in trace})
    bandwidth = ceilings.bytes_a_second(*machine, min(working_set, _LARGEST_WORKING_SET))
    launches = []
    for step, start, end in trace:
        rate = ceilings.multiply_adds_a_second(*machine, step.arithmetic[0])
        floor = max(known(step.arithmetic[1]) / rate, step.weight_bytes / bandwidth)
        launches.append(TimedLaunch(step.description, step.kernel, step.labels, start, end - start, floor))
    return Profile(tuple(launches))
