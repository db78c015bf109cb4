"""How the verifier's time grows with the program, beside exact timing of the same commands.

python -m benchmarks.verifier
"""

import time

import simaccel as sa
from simaccel.compiler import compile_graph
from simaccel.program import verify
from simaccel.timing import time_program

CASES = [
    *((f"gemm:m={m},n=256,k=256", "tiny", 1) for m in (256, 2560, 25600)),
    *(("resnet50", "edge", cores) for cores in (1, 64)),
]


def cpu_seconds(function, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    return time.process_time() - start, result


def main():
    sa.simulate("gemm:m=8,n=8,k=8", check=True)  # loads the kernels
    for workload, config, cores in CASES:
        hw = sa.load_config(config, {"cores": cores})
        program = compile_graph(sa.load_workload(workload), hw)
        verifying, _ = cpu_seconds(verify, program, hw)
        timing, timed = cpu_seconds(time_program, program, hw, exact=True)
        print(
            f"{workload:>26} on {cores:>2} x {config}: {timed.commands:>9,} commands verified in {verifying:.2f} s, "
            f"{verifying / timed.commands * 1e6:.1f} us each, {verifying / timing:.2f} of the time to time them"
        )


if __name__ == "__main__":
    main()
