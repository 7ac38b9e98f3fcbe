"""Describes each communication kernel from its own record and from the host code that launched it."""

import numpy as np

from proflaunch.analysis.calls import Call, CallSites
from proflaunch.analysis.host import Host
from proflaunch.analysis.parts import Pass
from proflaunch.analysis.passes import Passes
from proflaunch.traces.collective_names import kind_of
from proflaunch.traces.timeline import DeviceKind


def find_device_calls(host: Host, passes: Passes) -> list[Call]:
    timeline = host.timeline
    kernels = timeline.device.rows(timeline.device.kind == DeviceKind.COMMUNICATION)
    kernels = kernels.rows(np.lexsort((kernels.end, kernels.start)))
    places = host.place(kernels.launch_time, kernels.launch_thread)
    within = np.where(places < 0, Pass.UNSPLIT, passes.at(places)).tolist()
    around = np.where(places < 0, Pass.UNSPLIT, passes.around(places)).tolist()
    sites = CallSites(host)
    calls = []
    names, collectives = kernels.name.tolist(), kernels.collective.tolist()
    spans = list(zip(kernels.start.tolist(), kernels.end.tolist(), strict=True))
    for row, stack in enumerate(host.stacks_at(places)):
        name, said, span = timeline.names[names[row]], timeline.collectives[collectives[row]], spans[row]
        call = Call(said.kind, span[0], said.group, said.nbytes, frames=(name,), spans=[span])
        call.within, call.around = Pass(within[row]), Pass(around[row])
        sites.describe(call, stack)
        call.kind = call.kind or kind_of(name)
        calls.append(call)
    return calls
