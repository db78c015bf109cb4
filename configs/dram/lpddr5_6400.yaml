# One LPDDR5-6400 package of 16 Gb dies in bank-group mode: four 16-bit channels, 51.2 GB/s. NOT VALIDATED.
# Geometry and timings are those that Ramulator 2 lists. Mapping, queues and RTRS are assumed.
technology: lpddr5
channels: 4
interleave_bytes: 256
clock_ns: 1.25
burst_bytes: 32
geometry: {rank: 1, bank_group: 4, bank: 4, row: 65536, column: 64}
mapping: [bank_group, column, bank, rank]
timing: {burst: 2, CL: 17, CWL: 9, RCD: 15, RP: 15, RAS: 34, RTP: 8, WR: 28, CCD_L: 4, RRD: 4, FAW: 16,
         WTR: 5, RTRS: 2, RFC: 224, REFI: 3125}
controller: {queue: 32, bank_queue: 8}
