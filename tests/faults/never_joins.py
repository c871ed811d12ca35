import os
import threading

import torch.distributed as dist

downloaded = threading.Event()
if os.environ["RANK"] == "2":
    downloaded.wait()  # culprit
dist.init_process_group("gloo")
