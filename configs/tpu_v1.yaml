# Google's first TPU. Published figures are second-hand. NOT VALIDATED.
name: tpu_v1
description: The first TPU, 256 x 256 in int8 behind DDR3; not validated
clock: 700 MHz   # published
dram: {kind: fixed, bandwidth: 34 GB/s, latency: 100 ns}   # the bandwidth is published, and the latency assumed
scratchpads:   # the sizes are published. Weights are assumed to share the unified buffer
  unified: {size: 24 MiB, holds: [input, weight]}
  acc: {size: 4 MiB, holds: [output]}
matrix:
  rows: 256   # published
  cols: 256
  dataflow: ws
  rates: {int8: 1, uint8: 1, int16: 0.25}   # that of int16 is assumed
vector: {lanes: 256}   # assumed: one for each column
