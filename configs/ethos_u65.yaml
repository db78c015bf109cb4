# Arm's Ethos-U65 with 512 MACs. Published figures are from the Vela compiler, 5.2.0. NOT VALIDATED.
name: ethos_u65
description: Arm's Ethos-U65, 512 MACs in int8; not validated
clock: 1 GHz   # published
dram: {kind: fixed, bandwidth: 3.75 GB/s, latency: 500 cycles}   # published
scratchpads:
  shram: {size: 96 KiB}   # published
  sram: {size: 2 MiB, shared: true, bandwidth: 16 GB/s}   # the bandwidth is published, and the size assumed
dma: {bandwidth: 32 B/cycle, outstanding: 64}   # assumed
matrix:   # 512 MACs are published. Their shape, and the rate of int16, are assumed
  {kind: dot, rows: 32, cols: 16, rates: {int8: 1, uint8: 1, int16: 0.5}}
vector: {lanes: 16}   # assumed
