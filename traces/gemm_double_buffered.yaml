# gemm_serial.yaml with two slots for each tile, which take turns with the rounds of the loop.
# A slot is free once its reader of two rounds ago has finished, so loads, matmuls and stores overlap.
# Try `multiply@i-3`, or `slots: 1`: the verifier finds the race even if this timing would hide it.
simaccel_trace: 1
config: tiny

program:
  - {copy: b, to: weights}
  - for: i
    rounds: 4
    do:
      - {id: load, copy: "a[4*i:4*i+4]", to: rows, wait: [multiply@i-2]}
      - {id: multiply, matmul: [rows, weights], to: sums, wait: [load, store@i-2]}
      - {id: store, copy: sums, to: "c[4*i:4*i+4]", wait: [multiply]}

buffers:
  weights: {in: spad, type: int8, shape: [8, 8]}
  rows: {in: spad, type: int8, shape: [4, 8], slots: 2, rotate: i}
  sums: {in: spad, type: int32, shape: [4, 8], slots: 2, rotate: i}
  a:
    type: int8
    shape: [16, 8]
    input: true
    values: [
      [4, 5, 7, 9, 0, 1, 8, 9], [2, 3, 8, 4, 2, 8, 2, 4], [6, 5, 0, 0, 8, 7, 8, 5], [8, 3, 4, 7, 1, 3, 1, 4],
      [9, 1, 3, 4, 9, 2, 5, 2], [0, 7, 0, 2, 4, 4, 1, 9], [7, 9, 0, 7, 2, 5, 9, 2], [7, 1, 3, 9, 4, 5, 2, 1],
      [4, 6, 4, 7, 3, 6, 7, 9], [4, 0, 7, 5, 8, 4, 3, 0], [4, 6, 7, 8, 2, 5, 8, 2], [3, 8, 5, 5, 6, 5, 9, 7],
      [0, 1, 5, 8, 0, 6, 7, 7], [8, 1, 5, 8, 3, 1, 4, 0], [2, 8, 6, 8, 8, 8, 3, 4], [6, 2, 9, 0, 8, 6, 2, 7],
    ]
  b:
    type: int8
    shape: [8, 8]
    values: [
      [1, 3, 3, 1, 1, 0, 2, 2], [3, 3, 3, 3, 3, 0, 0, 1], [1, 3, 3, 1, 2, 2, 3, 0], [1, 2, 1, 3, 3, 3, 1, 3],
      [0, 2, 1, 0, 2, 3, 3, 0], [3, 3, 1, 0, 3, 3, 1, 0], [0, 1, 3, 1, 0, 2, 2, 0], [2, 1, 2, 0, 2, 1, 2, 1],
    ]
  c:
    type: int32
    shape: [16, 8]
    output: true
    expect: [
      [ 56,  86, 100,  61,  81,  69,  73,  49], [ 55,  81,  67,  33,  75,  66,  58,  23],
      [ 52,  83,  82,  29,  68,  66,  69,  22], [ 45,  75,  67,  43,  65,  47,  51,  44],
      [ 29,  78,  73,  32,  58,  63,  74,  33], [ 53,  55,  52,  28,  65,  41,  38,  22],
      [ 60,  92,  93,  64,  78,  62,  54,  46], [ 39,  77,  59,  42,  68,  65,  55,  43],
      [ 69,  96,  97,  54,  93,  79,  74,  44], [ 28,  74,  59,  29,  61,  71,  68,  23],
      [ 56,  96,  94,  61,  83,  77,  68,  40], [ 66, 101, 105,  56,  93,  83,  81,  36],
      [ 48,  66,  67,  39,  69,  73,  57,  32], [ 27,  71,  66,  44,  54,  54,  57,  41],
      [ 72, 111,  89,  59, 110,  94,  76,  40], [ 53,  94,  85,  23,  78,  71,  87,  21],
    ]
