# Eleven copies of a row, on a DMA that has no stride of 0: each copy doubles what is there, and the last tops it up.
# That is 1 + ceil(log2(11)) = 5 commands, but each reads what the one before wrote, so each must wait for it.
# With a stride of 0, `{copy: x, to: y}` alone would do: try it, with and without `--set dma.stride_zero=true`.
simaccel_trace: 1
config: {extends: tiny, dma: {stride_zero: false}}

buffers:
  x: {type: int32, shape: [2], input: true, values: [4, 9]}
  y:
    type: int32
    shape: [11, 2]
    output: true
    expect: [[4, 9], [4, 9], [4, 9], [4, 9], [4, 9], [4, 9], [4, 9], [4, 9], [4, 9], [4, 9], [4, 9]]
  rows: {in: spad, type: int32, shape: [11, 2]}

program:
  - {id: one, copy: x, to: "rows[0]"}
  - {id: two, copy: "rows[:1]", to: "rows[1:2]", wait: [one]}
  - {id: four, copy: "rows[:2]", to: "rows[2:4]", wait: [two]}
  - {id: eight, copy: "rows[:4]", to: "rows[4:8]", wait: [four]}
  - {id: eleven, copy: "rows[:3]", to: "rows[8:]", wait: [eight]}
  - {copy: rows, to: y, wait: [eleven]}
