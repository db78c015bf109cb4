# The defaults of a hardware file's `energy:` section. They are rough: see docs/energy.md.
#
# [H] M. Horowitz, "Computing's energy problem", ISSCC 2014, 45 nm, as quoted by others.
# [C] CACTI, through hwcomponents-cacti 1.0.40.
# [A] Assumed here, in the way that the comment says.

node_nm: 22              # the chip's process [A]: the finest at which the scaling below has a figure
table_node_nm: 45        # the process of the on-chip figures in this table
energy_exponent: 2.03    # energy goes as node^2.03 [C]: a read of 256 KiB takes 76.1 pJ at 45 nm and 17.8 pJ at 22 nm
area_exponent: 1.72      # area goes as node^1.72 [C]: 256 KiB takes 0.89 mm2 and 0.26 mm2. Logic scales alike [A]

# A type that is not listed is charged as the next wider one of its kind, integer or float.
mac_pj:                  # a multiplication, and an addition in the accumulator's type
  int4: 0.15             # [A] a quarter of int8's multiplication, + 0.1
  int8: 0.3              # [H] 0.2 + 0.1
  int16: 0.9             # [A] four times int8's multiplication, + 0.1
  int32: 3.2             # [H] 3.1 + 0.1
  int64: 12.6            # [A] four times int32's multiplication, + 0.2
  float8_e4m3fn: 1.2     # [A] a quarter of float16's multiplication, + 0.9
  float16: 2.0           # [H] 1.1 + 0.9
  float32: 4.6           # [H] 3.7 + 0.9
  float64: 16.6          # [A] four times float32's multiplication, + 1.8
mac_um2:
  int4: 216              # [A] a quarter of int8's multiplier, + 144
  int8: 432              # [A] eight 8-bit adders of 36 [H] to multiply, and four to accumulate
  int16: 1296            # [A] four times int8's multiplier, + 144
  int32: 4752            # [A] sixteen times int8's multiplier, + 144
  int64: 19008           # [A] four times int32's
  float8_e4m3fn: 4594    # [A] a quarter of float16's multiplier, + 4184
  float16: 5824          # [H] 1640 + 4184
  float32: 11884         # [H] 7700 + 4184
  float64: 39168         # [A] four times float32's multiplier, + 8368

vector_operation_pj: 2.3 # one operation on one element [A]: the mean of a float32 addition and multiplication [H]
vector_lane_um2: 11884   # [A] a float32 multiplier and adder [H]

sram_kib: 32             # a scratchpad of this size
sram_pj_per_byte: 1.27   # [C] 20.3 pJ for 16 bytes; a write as a read [A]
sram_mm2: 0.098          # [C]
sram_energy_exponent: 0.635   # energy goes as size^0.635 [C]: 76.1 pJ at 256 KiB
sram_area_exponent: 1.06      # area goes as size^1.06 [C]: 0.89 mm2 at 256 KiB

interconnect_pj_per_byte: 8   # [A] 1 pJ a bit, for a few millimetres of wire
link_pj_per_bit: 5            # [A] a serial link between chips; the node does not change it
leakage_mw_per_mm2: 10        # [A] of the scaled area, at any node

dram_pj_per_bit:         # by the device's technology; the node does not change them
  lpddr4: 8              # [C]
  hbm2: 6.25             # [C]
  hbm3: 4.05             # [C]
  lpddr5: 6              # [A] three quarters of LPDDR4
  ddr4: 16               # [A] twice LPDDR4, for terminated lines to a module
  ddr5: 12               # [A] three quarters of DDR4
  other: 8               # [A] as LPDDR4: `fixed` and `ideal` DRAM, and any technology not listed

# Added units, by name. One that is not listed takes no energy or area, and the result's notes say so.
unit_pj_per_cycle: {}
unit_mm2: {}
