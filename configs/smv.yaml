# The SMV accelerator of Harvard's SMAUG. Published figures are from its backend.h. NOT VALIDATED.
name: smv
description: SMAUG's SMV, 8 dot products of 32 in float16; not validated
clock: 1 GHz   # published
dram: {kind: fixed, bandwidth: 12.8 GB/s, latency: 100 ns}   # two 16-bit channels of LPDDR4-3200; the latency is assumed
scratchpads:   # published
  inputs: {size: 32 KiB, holds: [input]}
  weights: {size: 32 KiB, holds: [weight]}
  results: {size: 32 KiB, holds: [output]}
dma: {bandwidth: 32 B/cycle, setup: 40 cycles, outstanding: 32}   # assumed
matrix: {kind: dot, rows: 32, cols: 8, rates: {float16: 1}}   # published
vector: {lanes: 8, rates: {divide: 0.25, special: 0.25}}   # assumed
