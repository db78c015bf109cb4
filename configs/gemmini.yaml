# Gemmini's default build, behind the L2 cache of a Rocket system. Published figures are from its Configs.scala.
# VALIDATED against RTL on single int8 convolutions and matrix products with given tilings (docs/validation.md).
# Not validated: the vector unit, and whole networks.
name: gemmini
description: Berkeley's Gemmini, 16 x 16 in int8; calibrated against its RTL
clock: 1 GHz   # published: FireSim's default
dram:   # stands for all that lies behind the L2: a 4 MB cache and DDR3
  kind: fixed
  bandwidth: 5.834 B/cycle   # calibrated
  latency: 60 cycles   # assumed
cache:
  size: 512 KiB   # published, as are the ways
  ways: 8
  latency: 20 cycles   # assumed
  warm: true   # assumed: the host has just used the tensors
scratchpads:   # published
  spad: {size: 256 KiB, holds: [input, weight]}
  acc: {size: 64 KiB, holds: [output]}
dma:
  width: 8 B   # chosen to suit the measurements: the DMA is 16 B wide, but rows of up to 8 B take half as long
  request: 64 B   # published, as is their number
  outstanding: 16
  bandwidth: 10.19 B/cycle   # calibrated
  row_setup: 0.6813 cycles   # calibrated
matrix:
  rows: 16   # published, as is all here but min_pass
  cols: 16
  dataflow: ws
  rates: {int8: 1, uint8: 1}
  pass_rows: 16
  min_pass: 8.759 cycles   # calibrated
vector: {lanes: 16}   # assumed: stands for the scaling, activation and pooling on the way out of the accumulator
issue:
  axis_cost: 18.82 cycles   # calibrated: the host's time to work out and send a tile's loop bounds
  queues: {matrix: 2}   # published: two tiles are in flight
software:
  startup: 629.2 cycles   # calibrated
