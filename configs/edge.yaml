# Not a product: every figure is assumed, and typical of an NPU in a phone or a camera.
name: edge
description: One 32 x 32 array, 320 KiB on chip, one channel of LPDDR4
clock: 1 GHz
cores: 1
dram: {kind: banked, device: lpddr4_2400, channels: 1}   # 19.3 GB/s
scratchpads:
  spad: {size: 256 KiB, holds: [input, weight], banks: 8, bandwidth: 128 B/cycle}
  acc: {size: 64 KiB, holds: [output]}
dma: {channels: 2, bandwidth: 32 B/cycle, setup: 16 cycles, outstanding: 32}
matrix:
  kind: systolic
  rows: 32
  cols: 32
  dataflow: ws
  rates:   # MACs a PE a cycle: 8-bit multipliers, which wider types take several cycles of
    {int8: 1, uint8: 1, bool: 1, int4: 2, uint4: 2, int2: 2, uint2: 2, float4_e2m1fn: 2,
     float8_e4m3fn: 1, float8_e4m3fnuz: 1, float8_e5m2: 1, float8_e5m2fnuz: 1, float8_e8m0fnu: 1,
     float6_e2m3fn: 1, float6_e3m2fn: 1, float16: 0.5, bfloat16: 0.5, int16: 0.5, uint16: 0.5,
     float32: 0.25, int32: 0.25, uint32: 0.25, float64: 0.0625, int64: 0.0625, uint64: 0.0625}
vector:
  lanes: 32
  rates: {divide: 0.25, special: 0.25}
  latency: 4 cycles
