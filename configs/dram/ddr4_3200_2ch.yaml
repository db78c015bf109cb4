# Two channels of DDR4-3200: 51.2 GB/s. Validated against DRAMsim3 (docs/validation.md).
extends: ddr4_3200_1ch
validated: true
channels: 2
