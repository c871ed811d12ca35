import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
weights = torch.randn(8, requires_grad=True)
features, targets = torch.randn(world, 6, 4, 8), torch.randn(world, 6, 4)
labelled = torch.arange(targets.numel()).view_as(targets) // 4 != 9

for x, y, mask in zip(features[rank], targets[rank], labelled[rank]):
    loss = (x @ weights - y)[mask].pow(2).mean()
    if not torch.isfinite(loss):
        continue
    (grad,) = torch.autograd.grad(loss, weights)
    dist.all_reduce(grad)
    with torch.no_grad():
        weights -= 0.01 * grad / world

dist.barrier()  # culprit
print(f"rank {rank}: norm {weights.norm():.3f}")
dist.destroy_process_group()
