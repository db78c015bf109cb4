# NVIDIA's NVDLA, in its large build. Published figures are from nv_large.spec. NOT VALIDATED.
name: nvdla
description: The large NVDLA, 32 dot products of 64 in int8; not validated
clock: 1 GHz   # assumed
dram: {kind: banked, device: lpddr4_2400, channels: 2}   # assumed
scratchpads:
  cbuf: {size: 512 KiB, holds: [input, weight], banks: 16, bandwidth: 256 B/cycle}   # the bandwidth is assumed
  cacc: {size: 64 KiB, holds: [output]}   # assumed
dma: {bandwidth: 32 B/cycle, outstanding: 64}   # the 256-bit port is published, and the cap assumed
matrix: {kind: dot, rows: 64, cols: 32, rates: {int8: 1, uint8: 1}}   # published: input and output channels
vector: {lanes: 64}   # assumed: stands for its several pipelined engines for scaling, activation and pooling
