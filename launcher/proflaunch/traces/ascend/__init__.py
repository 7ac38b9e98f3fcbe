"""Reads the text and database exports of torch_npu.profiler."""
