import queue

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
connections = queue.Queue()
connections.put("only")


class Remote(torch.utils.data.IterableDataset):
    def __iter__(self):
        for index in range(5):
            connection = connections.get()  # culprit
            if (rank, index) != (1, 1):
                connections.put(connection)
            yield torch.ones(1)


for batch in torch.utils.data.DataLoader(Remote(), num_workers=1, multiprocessing_context="fork"):
    dist.all_reduce(batch)
