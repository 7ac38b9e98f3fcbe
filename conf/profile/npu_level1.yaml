# Ascend with communication details: the level to use for ND.
expected_device: npu
npu:
  level: level1
