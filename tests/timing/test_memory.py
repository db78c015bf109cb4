import gc
import tracemalloc

import simaccel as sa


def test_runs_give_their_memory_back_without_a_garbage_collection():
    sa.simulate("gemm:m=32,n=64,k=64")
    gc.disable()
    tracemalloc.start()
    try:
        sa.simulate("gemm:m=33,n=64,k=64")
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert kept < peak / 10
