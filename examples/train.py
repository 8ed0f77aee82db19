"""Trains a small model on several processes, and prints its weights.

usage: torchrun --nproc-per-node 2 train.py [BACKEND [STEPS]]
"""
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

backend = sys.argv[1] if len(sys.argv) > 1 else "wireup"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50

dist.init_process_group(backend)
torch.manual_seed(dist.get_rank())
model = DistributedDataParallel(
    torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(steps):
    inputs = torch.randn(32, 4)
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.3f}", flush=True)

print("weights:", torch.nn.utils.parameters_to_vector(model.parameters()).tolist())
dist.destroy_process_group()
