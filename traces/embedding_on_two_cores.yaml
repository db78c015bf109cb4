# Looks up rows of a table and adds them up, on two cores that each take half of the indices.
# Both run the same commands, with their own `core` and their own scratchpad. Their sums meet in DRAM, and reading what
# another core wrote needs a wait `on all cores`: without those words, the verifier reports a race.
simaccel_trace: 1
config: {extends: tiny, cores: 2}

buffers:
  table: {type: int32, shape: [5, 3], values: [[1, 2, 3], [10, 20, 30], [100, 200, 300], [0, 0, 0], [5, 5, 5]]}
  ids: {type: int32, shape: [2, 3], input: true, values: [[0, 2, 2], [4, 1, 0]]}
  total: {type: int32, shape: [3], output: true, expect: [217, 429, 641]}
  halves: {type: int32, shape: [2, 3]}
  own_ids: {in: spad, type: int32, shape: [3]}
  rows: {in: spad, type: int32, shape: [3, 3]}
  sums: {in: spad, type: int32, shape: [3]}

program:
  - layer: lookup
  - {id: load, copy: "ids[core]", to: own_ids, cores: 0..1}
  - {id: look_up, gather: table, indices: own_ids, to: rows, cores: 0..1, wait: [load]}
  - {id: add, vector: rows, reduce: add, to: sums, cores: 0..1, wait: [look_up]}
  - {id: share, copy: sums, to: "halves[core]", cores: 0..1, wait: [add]}
  - layer: combine
  - {id: collect, copy: halves, to: "rows[:2]", wait: [share on all cores]}
  - {id: finish, vector: "rows[:2]", reduce: add, to: sums, wait: [collect]}
  - {copy: sums, to: total, wait: [finish]}
