# Ascend with runtime and AI CPU details too.
expected_device: npu
npu:
  level: level2
