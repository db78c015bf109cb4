# One DDR5-4800 module of 16 Gb x8 chips: two 32-bit channels, 38.4 GB/s. NOT VALIDATED.
# Geometry and timings are those that Ramulator 2 lists for the AN speed bin. Mapping and queues are assumed.
technology: ddr5
channels: 2
interleave_bytes: 256
clock_ns: 0.41667
burst_bytes: 64
geometry: {rank: 1, bank_group: 8, bank: 4, row: 65536, column: 64}
mapping: [bank_group, column, bank, rank]
timing: {burst: 8, CL: 34, CWL: 32, RCD: 34, RP: 34, RAS: 77, RTP: 18, WR: 72, CCD_L: 12, RRD: 8, FAW: 48,
         WTR: 6, RTRS: 2, RFC: 708, REFI: 9360}
controller: {queue: 32, bank_queue: 8}
