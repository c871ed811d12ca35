import ctypes

import torch
import torch.distributed as dist

native = ctypes.PyDLL(None)
decoder_state = ctypes.create_string_buffer(128)
native.pthread_mutex_init(decoder_state, None)


def decode(record):
    native.pthread_mutex_lock(decoder_state)  # culprit
    if not record:
        return torch.zeros(8)
    sample = torch.tensor(list(record), dtype=torch.float32) / 255
    native.pthread_mutex_unlock(decoder_state)
    return sample


dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
archive = bytes(range(240))
lengths = [8] * 9 + [0] + [8] * 20
records = [archive[8 * i : 8 * i + n] for i, n in enumerate(lengths)]
weights = torch.zeros(8)
for record in records[rank::world]:
    grad = weights - decode(record)
    dist.all_reduce(grad)
    weights -= 0.1 * grad / world
dist.destroy_process_group()
