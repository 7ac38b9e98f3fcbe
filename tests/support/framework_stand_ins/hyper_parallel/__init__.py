"""A stand-in for HyperParallel, which cannot be installed. It has only the paths and names that proflaunch reads."""

import torch.distributed as dist


class DeviceMesh:
    """Creates a dimension's group, with no name, when it is first asked for."""

    def __init__(self, mesh_shape, mesh_dim_names):
        self.mesh_shape, self.mesh_dim_names = mesh_shape, mesh_dim_names
        self.rank_list = tuple(range(dist.get_world_size()))
        self.groups = {}

    def get_group(self, mesh_dim):
        if mesh_dim not in self.groups:
            size = self.mesh_shape[self.mesh_dim_names.index(mesh_dim)]
            self.groups[mesh_dim], _ = dist.new_subgroups(size)
        return self.groups[mesh_dim]
