# Square roots by Newton's method, in a loop that stops when all four are close enough.
# The flag is a value in the scratchpad, and reading it costs cycles. With --check, timing follows the rounds that the
# data needed; without values, the flag is assumed to stay 0 and all 20 rounds are timed.
simaccel_trace: 1
config: tiny

buffers:
  x: {type: float32, shape: [4], input: true, values: [1, 4, 9, 144]}
  y: {type: float32, shape: [4], output: true, expect: [1, 2, 3, 12]}
  square: {in: spad, type: float32, shape: [4]}
  root: {in: spad, type: float32, shape: [4]}
  all_close: {in: spad, type: bool, shape: [1]}

program:
  - {copy: x, to: square}
  - {id: guess, fill: 1, to: root}
  - for: round
    rounds: 20
    until: done
    do:
      # The read at the end of a round holds up all later commands, so `refine` needs no wait for the round before.
      - {id: refine, vector: (root + square / root) * 0.5, to: root, wait: [guess]}
      - {id: test, vector: abs(root * root - square) < square * 1e-5, reduce: min, to: all_close, wait: [refine]}
      - {read: all_close, into: done, wait: [test]}
  - {copy: root, to: y}
