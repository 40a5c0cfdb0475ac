"""One training step on 256 × 256 slices of 9 classes: forward, MUTATION, backward and AdamW."""

import torch
from torch import Tensor, nn

from benchmarks.harness import Bench, count_flops, relative_error
from benchmarks.published import published_loss, published_network
from lamina import MutationLoss, create_network
from lamina.networks import NETWORKS
from lamina.networks.base import Network
from lamina.runtime.hardware import Hardware
from lamina.runtime.machine import keep_freed_memory
from lamina.training.trainer import accelerated

RECIPE = {"lr": 1e-4, "weight_decay": 1e-4}


class Objective(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.loss = network, MutationLoss()

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        return self.loss(self.network(images), target)


def main() -> None:
    parser = Bench.parser(__doc__)
    parser.add_argument("--network", default="merit-cascaded", choices=NETWORKS)
    parser.add_argument("--batch", type=int, help="default: 4 on a CPU, 24 on a GPU")
    parser.add_argument("--compile", action="store_true", help="as a long run on a GPU does")
    arguments = parser.parse_args()
    bench, hardware = Bench.from_arguments(arguments), Hardware.choose(arguments.device)
    keep_freed_memory()
    batch = arguments.batch or (24 if hardware.is_cuda else 4)

    torch.manual_seed(0)
    images = torch.randn(batch, 1, 256, 256, device=bench.device)
    target = torch.randint(9, (batch, 256, 256), device=bench.device)
    network = create_network(arguments.network, 9, pretrained=False)
    plain = published_network(network).to(bench.device)
    objective = hardware.place(Objective(network))
    example = images.to(memory_format=torch.channels_last), target

    # In evaluation mode, since dropout would differ between the two.
    with torch.no_grad():
        theirs = published_loss(plain.eval()(images), target)
        with hardware.autocast():
            error = relative_error(objective.eval()(*example), theirs)
    plain.train()
    fast = accelerated(objective.train(), example, hardware, arguments.compile, graphs=True)

    plain_optimiser = torch.optim.AdamW(plain.parameters(), **RECIPE)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True, **RECIPE)
    scaler = torch.amp.GradScaler(bench.device.type, enabled=hardware.dtype == torch.float16)

    def published() -> None:
        published_loss(plain(images), target).backward()
        plain_optimiser.step()
        plain_optimiser.zero_grad()

    def lamina() -> None:
        with hardware.autocast():
            loss = fast(*example)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()

    # These first steps also create the optimisers' moments, which peak memory then leaves out.
    flops = count_flops(published)
    lamina()
    title = f"{arguments.network}, batch {batch}, Lamina in {hardware.dtype}"
    bench.compare(title, {"published": published, "lamina": lamina}, flops)
    print(f"Both rates count the published way's {flops / 1e9:,.0f} GFLOP.")
    print(f"Relative error of the loss: {error:.1e}.")


if __name__ == "__main__":
    main()
