# A row of -1 before and after each segment of `data`, where the segments' lengths are data too.
# The vector unit works out where each starts, `read` turns that into addresses, and the DMA writes the padding as the
# border of a copy. Each read holds up all that follows it, which is what ragged data costs.
simaccel_trace: 1
config: tiny

buffers:
  data: {type: float32, shape: [6, 2], input: true, values: [[1, 2], [3, 4], [5, 6], [7, 8], [9, 10], [11, 12]]}
  lengths: {type: int32, shape: [3], input: true, values: [1, 3, 2]}
  padded:
    type: float32
    shape: [12, 2]
    output: true
    expect: [
      [-1, -1], [1, 2], [-1, -1],
      [-1, -1], [3, 4], [5, 6], [7, 8], [-1, -1],
      [-1, -1], [9, 10], [11, 12], [-1, -1],
    ]
  counts: {in: spad, type: int32, shape: [3]}
  ends: {in: spad, type: int32, shape: [3]}
  total: {in: spad, type: int32, shape: [1]}
  adds_up: {in: spad, type: bool, shape: [1]}
  result: {in: spad, type: float32, shape: [12, 2]}

program:
  - {id: load, copy: lengths, to: counts}
  - {id: sum, vector: counts, reduce: add, to: total, running: ends, wait: [load]}
  - {id: test, vector: total == 6, to: adds_up, wait: [sum]}
  - {read: adds_up, into: valid, assume: 1, require: the lengths must add up to 6, wait: [test]}
  - for: s
    rounds: 3
    do:
      # A run without values takes each scalar to be what its read assumes.
      - {read: "counts[s]", into: length, range: [0, 6], assume: 2}
      - {read: "ends[s]", into: end, range: [0, 6], assume: 2}
      - {id: pad, copy: "data[end-length:end]", to: "result[end-length+2*s:end+2*s+2]", before: [1, 0], after: [1, 0], value: -1}
  - {copy: result, to: padded, wait: [pad]}
