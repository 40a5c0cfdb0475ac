"""MUTATION, forward and backward, on MERIT's four maps and a 256 × 256 target of 9 classes."""

from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.harness import Bench, relative_error
from benchmarks.published import published_loss
from lamina import MutationLoss


def main() -> None:
    parser = Bench.parser(__doc__)
    parser.add_argument("--batch", type=int, default=24)
    arguments = parser.parse_args()
    bench, batch = Bench.from_arguments(arguments), arguments.batch
    torch.manual_seed(0)
    maps = [
        torch.randn(batch, 9, side, side, device=bench.device, requires_grad=True)
        for side in (8, 16, 32, 64)
    ]
    target = torch.randint(9, (batch, 256, 256), device=bench.device)
    results = {}

    def rival(name: str, loss: Callable[[list[Tensor], Tensor], Tensor]) -> Callable[[], None]:
        def work() -> None:
            value = loss(maps, target)
            gradients = torch.autograd.grad(value, maps)
            results[name] = value.detach(), torch.cat([each.flatten() for each in gradients])

        return work

    losses = {"published": published_loss, "lamina": MutationLoss()}
    bench.compare(
        f"MUTATION, {batch} × 9 × 256²", {name: rival(name, loss) for name, loss in losses.items()}
    )
    value, gradient = map(relative_error, results["lamina"], results["published"])
    print(f"Relative error: {value:.1e} in the value, {gradient:.1e} in the gradient.")


if __name__ == "__main__":
    main()
