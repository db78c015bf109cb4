# How should 3 mm2 be shared among the scratchpad, the array and the vector unit, for MobileNetV2 in int8?
#
#   simaccel sweep --study examples/mobilenet_scratchpad.yaml -o scratchpad --report scratchpad/report.html
#
# Depthwise layers do little work on each byte and leave a large array idle, so area spent on the scratchpad, which keeps
# activations out of DRAM, competes well with area spent on PEs.
version: 1
workloads: [mobilenet_v2]
config: edge
precision: int8
vary:
  scratchpads.spad.size: [64KiB, 128KiB, 256KiB, 512KiB, 1MiB, 1536KiB]
  matrix.rows+matrix.cols: [16, 24, 32]
  vector.lanes: [32, 128]
constraints: [area_mm2 <= 3]
objectives: [cycles, energy_joules]
