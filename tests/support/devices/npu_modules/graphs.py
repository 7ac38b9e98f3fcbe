"""Stands in for torch_npu.npu.graphs. It is a file so that it is imported as the real one is."""

from work_queue import Graph


class NPUGraph(Graph):
    def capture_begin(self, *args, **kwargs):
        super().capture_begin(*args, **kwargs)

    def capture_end(self):
        super().capture_end()

    def replay(self):
        super().replay()
