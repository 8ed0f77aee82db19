"""One of two ranks that time a sum of float32. usage: torch_rank.py BACKEND"""
import os
import sys
import time

import torch
import torch.distributed as dist

REPEATS = {8: 2000, 64 << 10: 1000, 16 << 20: 30}  # for each size in bytes

rank = int(os.environ["WIREUP_RANK"])
dist.init_process_group(sys.argv[1], "tcp://127.0.0.1:29500", rank=rank, world_size=2)
for size, repeats in REPEATS.items():
    tensor = torch.ones(size // 4)
    dist.all_reduce(tensor)
    assert tensor.eq(2).all()
    tensor.zero_()
    for count in repeats // 5, repeats:  # the first warms up
        dist.barrier()
        began = time.perf_counter()
        for _ in range(count):
            dist.all_reduce(tensor)
    if rank == 0:
        print(f"size={size} us={(time.perf_counter() - began) / repeats * 1e6:.2f}", flush=True)
dist.destroy_process_group()
