# Llama 3 8B on one chip: does HBM or do int4 weights buy more tokens a second, and at what energy?
#
#   simaccel sweep --study examples/llm_memory.yaml -o memory --report memory/report.html
#
# Decoding reads every weight once a token, so its speed follows the DRAM's bandwidth over the weights' bytes.
version: 1
workloads: [llama3_8b]
config: server
set:
  dram.channels: null   # one package or stack, with the channels that the device has
dims: {prompt: 512, generate: 64}
vary:
  dram.device: [lpddr5_6400, hbm3_6400]
  precision: [int8, "weights=int4,activations=bf16"]
objectives: [tokens_per_second, energy_per_token, time_to_first_token]
