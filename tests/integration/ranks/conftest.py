import pytest

import paddle_moe_ops
from tests.distributed.stand_ins import fleet_with
from tests.integration.cpu_stand_ins import complete_cpu

complete_cpu()
paddle_moe_ops.install()


@pytest.fixture(scope="session", autouse=True)
def topology():
    with fleet_with(sharding_degree=2, ep_degree=2, moe_sharding_degree=1) as hcg:
        hcg.expert_parallel_group = hcg.get_expert_parallel_group()  # as the Trainer's arguments do
        yield
