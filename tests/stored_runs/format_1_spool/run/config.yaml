launch:
  nproc_per_node: '2'
profile:
  enabled: true
  skip_first: 3
  wait: 0
  warmup: 1
  active: 2
  repeat: 1
  ranks: all
  device: auto
  expected_device: null
  activities: auto
  record_shapes: false
  profile_memory: false
  with_stack: false
  with_flops: false
  with_modules: false
  layers: null
  stop_after: false
  on_demand: false
  step:
    source: auto
    every: 1
    function: null
  npu:
    level: level1
    aic_metrics: auto
    export_type: text
    data_simplification: true
    host_sys: null
    sys_io: false
    sys_interconnection: false
    gc_detect_threshold: null
output:
  dir: profiles
  name: run
  strict: false
  spool_dir: spools
  min_spool_mb: 100
  timeout_s: 60.0
  merge_wait_s: 120.0
dims: {}
analysis:
  steps: null
  rules: null
