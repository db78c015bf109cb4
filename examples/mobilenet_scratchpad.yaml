# How should 3 mm2 be shared between the array and the scratchpads, for MobileNetV2 in int8?
#
#   simaccel sweep --study examples/mobilenet_scratchpad.yaml -o scratchpad --report scratchpad/report.html
#
# Depthwise layers do little work on each byte, so the fastest chip within the budget is one that keeps activations
# on chip, and not the one with the most PEs.
version: 1
workloads: [mobilenet_v2]
config: edge
precision: int8
vary:
  scratchpads.spad.size: [64KiB, 128KiB, 256KiB, 512KiB, 1MiB, 1536KiB]
  scratchpads.acc.size: [16KiB, 64KiB]
  matrix.rows+matrix.cols: [16, 24, 32]
constraints: [area_mm2 <= 3]
