"""A residue-level protein language model, sharded with FSDP2."""

import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def export(model):
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    weights = get_model_state_dict(model, options=options)  # culprit
    with tempfile.TemporaryFile() as file:
        torch.save(weights, file)


def main():
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    torch.manual_seed(0)
    blocks = [nn.TransformerEncoderLayer(24, 2, 48, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(24, 24), *blocks, nn.Linear(24, 24))
    for module in [*blocks, model]:
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    torch.manual_seed(dist.get_rank())
    for epoch in range(5):
        for _ in range(5):
            residues = torch.randint(24, (4, 33))
            loss = nn.functional.cross_entropy(model(residues[:, :-1]).transpose(1, 2), residues[:, 1:])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"epoch {epoch} loss {loss.item():.3f}", flush=True)
            export(model)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
