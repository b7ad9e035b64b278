"""Starts a closed Ray with no GPU, and prints how to join it. Each line of input adds a node with that GPU."""

import json
import os
import sys
import tempfile

from cubefarm.cluster.ray_setup import closed_ray


def node(name, gpus):
    os.environ.update(CUBEJIT_CACHE_DIR=os.path.abspath(name), CUDA_VISIBLE_DEVICES=",".join(gpus))
    return {"num_cpus": 1, "num_gpus": len(gpus), "object_store_memory": 80 << 20}


def main():
    closed_ray()
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.environ["RAY_TMPDIR"] = scratch
        os.mkdir(f"{scratch}/ray")
        cluster = Cluster(initialize_head=True, head_node_args=node("head", []) | {"temp_dir": scratch})
        try:
            settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
            print(json.dumps([cluster.address, settings]), flush=True)
            # As some clusters are set: the node shows every actor both GPUs, of which Ray hands out the first.
            os.environ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
            for line in sys.stdin:
                cluster.add_node(**node("worker", [line.strip(), "6"]) | {"num_gpus": 1})
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    main()
