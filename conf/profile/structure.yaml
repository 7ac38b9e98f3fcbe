# Time and memory for each layer, on any device.
layers: auto
record_shapes: true
profile_memory: true
