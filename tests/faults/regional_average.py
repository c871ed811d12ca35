import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
regions = {"us-east": dist.new_group([0]), "eu-west": dist.new_group([1, 2])}
region = ["us-east", "eu-west", "eu_west"][rank]
weights = torch.zeros(16)


def regional_step(group):
    weights.add_(0.1 * torch.randn(16))
    dist.all_reduce(weights, group=group)  # culprit
    weights.div_(dist.get_world_size(group))


for round_id in range(5):
    regional_step(regions.get(region))
    dist.all_reduce(weights)
    weights /= world
dist.destroy_process_group()
