import torch

from lamina.runtime.processes import Processes
from lamina.training.data.pasting import PastingSampler
from tests.training.test_planning import plan_for


class Plain:
    def __init__(self, plan, value):
        self.plan, self.value, self.processes = plan, value, Processes()

    def __call__(self, step):
        classes = torch.full((200, 40, 40), self.value)
        return classes[:, None].float(), classes


def test_boxes_are_pasted_both_ways_with_their_labels(phantoms):
    plan = plan_for(phantoms, config={"patch": [32, 32], "paste": 0.5})
    images, classes = PastingSampler(Plain(plan, 0), Plain(plan, 1), 0.25)(1)
    assert (images[:, 0] == classes).all()
    ground = classes[:, 0, 0]
    pasted = (classes != ground[:, None, None]).sum((1, 2))
    assert 30 < ground.sum() < 70 and 80 < pasted.count_nonzero() < 120
    assert pasted[pasted > 0].min() >= 9**2 and pasted.max() <= 23**2
