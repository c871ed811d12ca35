"""A learner and its actors over torch RPC, on a contextual bandit."""

import os
import threading

import torch
from torch import nn
from torch.distributed import rpc

POLICY = nn.Linear(8, 4)
OPTIMIZER = torch.optim.SGD(POLICY.parameters(), lr=0.05)
LOCK = threading.Lock()


def snapshot():
    with LOCK:  # culprit
        return {name: value.clone() for name, value in POLICY.state_dict().items()}


def learn(states, actions, rewards):
    with LOCK:
        loss = (nn.functional.cross_entropy(POLICY(states), actions, reduction="none") * rewards).mean()
        OPTIMIZER.zero_grad()
        loss.backward()
        OPTIMIZER.step()
        learn.updates += 1
        if learn.updates % 40 == 0:
            print(f"update {learn.updates}: keeping a snapshot", flush=True)
            learn.history.append(snapshot())


learn.updates, learn.history = 0, []


def main():
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    options = rpc.TensorPipeRpcBackendOptions(num_worker_threads=4, rpc_timeout=1800)
    rpc.init_rpc(f"actor{rank}" if rank else "learner", rank=rank, world_size=world, rpc_backend_options=options)
    if rank:
        for _ in range(200):
            POLICY.load_state_dict(rpc.rpc_sync("learner", snapshot))
            states = torch.randn(16, 8)
            actions = torch.distributions.Categorical(logits=POLICY(states)).sample()
            rewards = (actions == states[:, :4].argmax(1)).float()
            rpc.rpc_sync("learner", learn, args=(states, actions, rewards))
    rpc.shutdown()


if __name__ == "__main__":
    main()
