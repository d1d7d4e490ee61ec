"""One of two PyTorch workers that call each other over verbs: torch_rpc.py ADDRESS_OF_RANK_0 RANK"""

import sys

import torch
from torch.distributed import rpc

address, rank = sys.argv[1], int(sys.argv[2])
options = rpc.TensorPipeRpcBackendOptions(
    init_method=f"tcp://{address}:29500", _transports=["ibv"], _channels=["basic"]
)
rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
torch.manual_seed(rank)
for _ in range(10):
    tensor = torch.rand(1 << 20)
    assert torch.equal(rpc.rpc_sync(f"worker{1 - rank}", torch.neg, (tensor,)), -tensor)
rpc.shutdown()
print("all is right")
