"""`on_one_gpu.py SCRIPT [ARG ...]` runs a rank as if it were alone on its machine, so that all ranks use GPU 0.

NCCL refuses two ranks on one GPU of one host. With a host id each, they talk over loopback sockets instead.
"""

import os
import runpy
import sys

os.environ.update(NCCL_HOSTID=f"rank{os.environ['RANK']}", NCCL_NET="Socket", NCCL_IB_DISABLE="1")
os.environ.update(NCCL_MNNVL_ENABLE="0", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
