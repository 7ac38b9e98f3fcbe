# Ascend with the lowest overhead. Level 0 records no group ids.
expected_device: npu
npu:
  level: level0
