import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return float("x" if (rank, index) == (2, 3) else "1")  # culprit


for batch in torch.utils.data.DataLoader(Files(), num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(batch)
