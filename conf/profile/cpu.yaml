# Host operators only: for jobs on gloo.
device: cpu
