import threading

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


class Cached(Dataset):
    lock, cache = threading.Lock(), {}

    def __len__(self):
        return 32

    def __getitem__(self, index):
        with self.lock:  # culprit
            return self.cache.setdefault(index, torch.randn(8))


dist.init_process_group("gloo")
data = Cached()
loader = DataLoader(data, batch_size=8, num_workers=1, multiprocessing_context="fork")
for epoch in range(3):
    if dist.get_rank() == 0 and epoch > 0:
        with data.lock:
            print(f"epoch {epoch}: {len(data.cache)} samples cached")
            batches = iter(loader)
    else:
        batches = iter(loader)
    for batch in batches:
        dist.all_reduce(batch.mean(dim=0))
dist.destroy_process_group()
