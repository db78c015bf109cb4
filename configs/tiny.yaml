# Not a product: every figure is assumed. It is so small that even toy layers are tiled.
name: tiny
description: One 4 x 4 array, 4 KiB on chip, a fixed pipe to DRAM
clock: 500 MHz
dram: {kind: fixed, bandwidth: 4 GB/s, latency: 40 ns}   # 8 B/cycle
scratchpads:
  spad: {size: 4 KiB}
dma: {bandwidth: 8 B/cycle, setup: 4 cycles}
matrix:
  kind: systolic
  rows: 4
  cols: 4
  dataflow: ws
  rates:   # MACs a PE a cycle
    {int8: 1, uint8: 1, bool: 1, int4: 2, uint4: 2, int2: 2, uint2: 2, float4_e2m1fn: 2,
     float8_e4m3fn: 1, float8_e4m3fnuz: 1, float8_e5m2: 1, float8_e5m2fnuz: 1, float8_e8m0fnu: 1,
     float6_e2m3fn: 1, float6_e3m2fn: 1, float16: 0.5, bfloat16: 0.5, int16: 0.5, uint16: 0.5,
     float32: 0.25, int32: 0.25, uint32: 0.25, float64: 0.0625, int64: 0.0625, uint64: 0.0625}
vector:
  lanes: 4
  rates: {divide: 0.25, special: 0.25}
