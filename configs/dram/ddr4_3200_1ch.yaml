# DDR4-3200, one rank of 8 Gb x8 chips on a 64-bit bus: 25.6 GB/s a channel.
# Timings are those of DRAMsim3's part, and the model is validated against it (docs/validation.md).
technology: ddr4
validated: true
channels: 1
interleave_bytes: 256
clock_ns: 0.625
burst_bytes: 64
geometry: {rank: 1, bank_group: 4, bank: 4, row: 65536, column: 128}
mapping: [bank_group, column, bank, rank]
timing: {burst: 4, CL: 22, CWL: 16, RCD: 22, RP: 22, RAS: 52, RTP: 12, WR: 24, CCD_L: 8, RRD: 4, FAW: 34,
         WTR: 4, RTRS: 1, RFC: 560, REFI: 12480}
controller: {queue: 32, bank_queue: 8}
