"""What the cases use of a GPU: the stand-in, or with REAL_GPU=1 one device that all ranks share."""

import os

import torch

if os.environ.get("REAL_GPU") == "1":
    BACKEND, DEVICE = "nccl", "cuda"
    os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

    def kernel(seconds, launches=1):
        for _ in range(launches):
            torch.cuda._sleep(int(seconds / launches * 1.7e9))  # in clock cycles

    def index_out_of_range():
        torch.zeros(2, device=DEVICE)[torch.full((1,), 5, device=DEVICE)]

    def allocate_too_much():
        torch.empty(1 << 40, device=DEVICE)

else:
    from simnccl import BACKEND, DEVICE, allocate_too_much, index_out_of_range, kernel

__all__ = ["BACKEND", "DEVICE", "allocate_too_much", "index_out_of_range", "kernel"]
