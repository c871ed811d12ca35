import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
label_ids = {"cat": 0, "dog": 1, "bird": 2}
annotations = ["cat", "dog", "bird", "dog"] * 4 + ["Dog", "cat", "bird", "cat", "dog"]
model = torch.nn.Linear(8, len(label_ids))


def load(name):
    return torch.randn(1, 8), torch.tensor([label_ids[name]])  # culprit


for name in annotations[rank::world]:
    x, y = load(name)
    model.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.data -= 0.01 * parameter.grad / world
dist.destroy_process_group()
