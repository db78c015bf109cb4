# A Google TPU v4. Published figures are from PyTorchSim's configs.
# NOT VALIDATED. The vector unit and the software's costs are assumed to be those of tpu_v3.
name: tpu_v4
description: A TPU v4, two cores of four 128 x 128 arrays; not validated
extends: tpu_v3
clock: 1050 MHz   # published
cores: 2   # published
dram: {bandwidth: 1200 GB/s}   # published peak
scratchpads:
  cmem: {size: 128 MiB, shared: true, bandwidth: 2048 B/cycle}   # that it exists is published; the figures are assumed
matrix:
  arrays: 4   # published
  rates: {int8: 1, uint8: 1}   # assumed
