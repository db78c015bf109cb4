# One stack of HBM3 at 6.4 Gb/s a pin: 32 pseudo-channels of 32 bits, 819 GB/s. NOT VALIDATED.
# Geometry and timings are those that Ramulator 2 lists. Mapping, queues and RTRS are assumed.
technology: hbm3
channels: 32
interleave_bytes: 256
clock_ns: 0.625
burst_bytes: 32
geometry: {rank: 1, bank_group: 4, bank: 4, row: 32768, column: 32}
mapping: [bank_group, column, bank, rank]
timing: {burst: 2, CL: 26, CWL: 8, RCD: 26, RP: 26, RAS: 48, RTP: 6, WR: 24, CCD_L: 4, RRD: 8, FAW: 24,
         WTR: 8, RTRS: 2, RFC: 560, REFI: 6240}
controller: {queue: 64, bank_queue: 16}   # as many bytes as HBM2's, in bursts of half the size
