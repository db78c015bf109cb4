"""What a DMA's abilities are worth to `repeat`: stride-0 descriptors against SMAUG's doubling copies."""

import simaccel as sa

DMAS = {
    "stride 0": {"dma.stride_zero": True, "dma.dimensions": None},
    "stride 0, 2-D": {"dma.stride_zero": True, "dma.dimensions": 2},
    "no stride 0": {"dma.stride_zero": False, "dma.dimensions": None},
}
CASES = [((1, 64), (4096, 1)), ((4, 4), (64, 64)), ((16, 16, 16), (3, 5, 7)), ((512, 512), (2, 2))]


def main() -> None:
    print(f"{'shape':14}{'multiples':12}{'DMA':16}{'cycles':>10}{'commands':>10}{'bytes read':>12}")
    for shape, multiples in CASES:
        graph = sa.Graph("repeat")
        graph.output("y", sa.ops.repeat(graph.input("x", shape), multiples))
        for name, overrides in DMAS.items():
            result = sa.testing.assert_correct(graph, sa.load_config("edge", overrides=overrides))
            figures = f"{result.cycles:10,}{result.commands:10,}{result.dram_read_bytes:12,}"
            print(f"{shape!s:14}{multiples!s:12}{name:16}{figures}")


if __name__ == "__main__":
    main()
