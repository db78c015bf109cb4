# Not a product: every figure is assumed, and typical of an inference card. It peaks at 131 TMAC/s in bfloat16.
name: server
description: Four cores of two 128 x 128 arrays, 40 MiB on chip, four stacks of HBM2
clock: 1 GHz
cores: 4
dram: {kind: banked, device: hbm2_8ch, channels: 32, hashed: true, capacity: 192 GiB}   # 1,024 GB/s; room for a 70B model
scratchpads:
  spad: {size: 8 MiB, holds: [input, weight], banks: 64, bandwidth: 2048 B/cycle, ports: 2}
  acc: {size: 2 MiB, holds: [output]}
dma: {channels: 8, bandwidth: 64 B/cycle, setup: 16 cycles, outstanding: 128}
interconnect: {kind: crossbar, bandwidth: 512 B/cycle, latency: 20 cycles, multicast: true}
matrix:
  kind: systolic
  rows: 128
  cols: 128
  arrays: 2
  dataflow: ws
  shift_rows: 4   # 1,024 weights a cycle, so that matrix-vector products keep up with the DRAM even in int4
  sparsity: ["2:4"]
  rates:   # MACs a PE a cycle
    {bfloat16: 1, float16: 1, int16: 1, uint16: 1, int8: 2, uint8: 2, bool: 2,
     float8_e4m3fn: 2, float8_e4m3fnuz: 2, float8_e5m2: 2, float8_e5m2fnuz: 2, float8_e8m0fnu: 2,
     float6_e2m3fn: 2, float6_e3m2fn: 2, int4: 4, uint4: 4, int2: 4, uint2: 4, float4_e2m1fn: 4,
     float32: 0.25, int32: 0.25, uint32: 0.25, float64: 0.0625, int64: 0.0625, uint64: 0.0625}
vector:
  lanes: 1024
  rates: {divide: 0.25, special: 0.25}
  latency: 8 cycles
issue: {cost: 2 cycles}
links: {bandwidth: 100 GB/s, latency: 1 us}
