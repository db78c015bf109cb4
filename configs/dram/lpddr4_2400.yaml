# LPDDR4-2400, two ranks of 8 Gb x16 chips: 19.3 GB/s a channel. Validated against DRAMsim3 (docs/validation.md),
# whose simplifications it shares: one 64-bit channel, 128-byte bursts, and bank groups.
technology: lpddr4
validated: true
channels: 1
interleave_bytes: 256
clock_ns: 0.83
burst_bytes: 128
geometry: {rank: 2, bank_group: 2, bank: 4, row: 65536, column: 64}
mapping: [column, bank_group, bank, rank]
timing: {burst: 8, CL: 17, CWL: 14, RCD: 15, RP: 15, RAS: 32, RTP: 12, WR: 30, CCD_L: 6, RRD: 8, FAW: 32,
         WTR: 8, RTRS: 1, RFC: 392, REFI: 8660}
controller: {queue: 32, bank_queue: 8}
