# One stack of HBM2 at 2 Gb/s a pin: 8 channels of 128 bits, 256 GB/s. Validated against DRAMsim3
# (docs/validation.md), whose simplification it shares: no pseudo-channels.
technology: hbm2
validated: true
channels: 8
interleave_bytes: 256
clock_ns: 1.0
burst_bytes: 64
geometry: {rank: 1, bank_group: 4, bank: 4, row: 32768, column: 32}
mapping: [column, bank_group, bank, rank]
timing: {burst: 2, CL: 14, CWL: 4, RCD: 14, RP: 14, RAS: 34, RTP: 5, WR: 16, CCD_L: 2, RRD: 4, FAW: 30,
         WTR: 6, RTRS: 2, RFC: 260, REFI: 3900}
controller: {queue: 32, bank_queue: 8}
