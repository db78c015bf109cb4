# One of the two cores of a Google TPU v3, with its half of the HBM2. Published figures are from PyTorchSim's configs.
# VALIDATED against nine float32 measurements on silicon (docs/validation.md). Not validated: other types.
name: tpu_v3
description: One core of a TPU v3, two 128 x 128 arrays; calibrated against silicon
clock: 940 MHz   # published
dram:
  kind: fixed
  bandwidth: 450 GB/s   # published
  latency: 100 ns   # assumed
scratchpads:
  vmem: {size: 16 MiB}   # published
matrix:
  rows: 128   # published, as are the columns, the arrays and the dataflow
  cols: 128
  arrays: 2
  dataflow: ws
  pass_rows: 128   # assumed: one tap of a convolution at a time
  rates:
    bfloat16: 1   # published
    float32: 0.9461   # calibrated: operands are narrowed on their way in
vector:
  lanes: 128   # published
  rates: {alu: 1.749, reduce: 1.749, divide: 1.749, special: 1.749}   # calibrated, as one number
software:
  launch: 732 cycles   # calibrated
  narrow_penalty: 1.577   # calibrated
  unfused: [rows, residency]   # chosen to suit the measurements: norms and softmax take several passes through HBM
