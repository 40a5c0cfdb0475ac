"""The training step, which `lamina train` and `lamina label` share.

`Trainer.start` builds the network and fits the step to the device: it splits a batch that is too
large for the memory, and uses compilation and CUDA graphs where they pay.
"""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from lamina.core.errors import LaminaError, warn
from lamina.losses import MutationLoss
from lamina.model.file import build_network
from lamina.networks import NetworkChoice
from lamina.networks.base import Network, without_autocast
from lamina.runtime.hardware import Hardware, own_stream, saved_bytes
from lamina.runtime.machine import is_out_of_memory, spare_bytes
from lamina.runtime.processes import Processes
from lamina.training.augmentation import augment
from lamina.training.optimisers import build_optimisers
from lamina.training.partial_labels import Marginal
from lamina.training.plan import Plan
from lamina.training.starting_model import transferred

MAX_BAD_STEPS = 25
_STEADY_SHARE = 0.2  # of each step's change to the batch norms: a momentum of 0.02, not 0.1
_ONE_PROCESS = Processes()

Loss = Callable[[int], Tensor]  # the loss of an example batch of this many samples

_PEAK_OVER_SAVED = 1.4  # the backward pass's own maps, and gaps between allocations
_WEIGHT_COPIES = 5  # weights, gradients and two moments, or those of a checkpoint being written
# Compiling takes minutes and saves a fraction of each step.
_REPAID_MINUTES = 30
_REPAID_STEPS = 20_000


class Objective(nn.Module):
    """The network and its loss as one module, so that both are compiled or captured together."""

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__()
        recipe = plan.recipe
        self.network = network
        self.loss = MutationLoss(
            recipe.dice_weight, plan.info.unlabelled, recipe.subsets, network.interpolation
        )
        self.marginal = Marginal(plan) if plan.undrawn else None

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        maps = self.network(images)
        if self.marginal is not None:
            maps, classes = self.marginal(maps, classes)
        return self.loss(maps, classes)


class Trainer:
    """A network with its loss and optimisers, which learns from one batch at a time."""

    def __init__(
        self, network: Network, plan: Plan, hardware: Hardware, processes: Processes
    ) -> None:
        self.plan, self.hardware, self.processes = plan, hardware, processes
        self.objective = hardware.place(Objective(network, plan)).train()
        self.network = network
        if hardware.device.type == "cpu" and hardware.dtype == torch.bfloat16:
            for layer in network.modules():
                if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d):
                    layer.register_forward_hook(_thin_maps_in_float32)
        self.parameters = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimisers = build_optimisers(self.parameters, plan.recipe, hardware.dtype)
        self.scaler = torch.amp.GradScaler(
            hardware.device.type, enabled=hardware.dtype == torch.float16
        )
        self.statistics = [b for name, b in network.named_buffers() if "running_" in name]
        self.forward: nn.Module = self.objective
        self.parts = 1
        self.bad_steps = 0

    @classmethod
    def start(
        cls,
        plan: Plan,
        hardware: Hardware,
        processes: Processes = _ONE_PROCESS,
        *,
        network: NetworkChoice | None = None,
        weights: Path | None = None,
        checkpoint: Mapping[str, Tensor] | None = None,
        compiled: bool | None = None,
    ) -> Self:
        """Build the plan's network, and make it ready for its first step.

        Args:
            plan: What to train.
            hardware: The device. The precision is the plan's.
            processes: Those that share each batch.
            network: The user's own class, if the plan names one.
            weights: A model file to start from, in place of the plan's `init`.
            checkpoint: An earlier `state()` to continue from.
            compiled: Whether to compile the step; by default, if the plan is long enough.
        """
        torch.manual_seed(plan.request.seed)
        if checkpoint:
            built = build_network(plan.info, network=network)
        elif file := weights or plan.request.init:
            built = transferred(Path(file), plan.info, network)
        else:
            local = {k: v for k, v in plan.recipe.network_options.items() if k == "weights"}
            built = build_network(plan.info, plan.request.pretrained, network=network, **local)
        hardware = Hardware.choose(str(hardware.device), plan.recipe.precision)
        trainer = cls(built, plan, hardware, processes)
        if checkpoint:
            trainer._restore(checkpoint)
        trainer._fit_to_device(should_compile(plan, hardware) if compiled is None else compiled)
        return trainer

    def _fit_to_device(self, compiled: bool) -> None:
        """Find how many parts a batch must go in, then wrap the network for speed and sharing."""
        batch = self.plan.batch_for(self.processes.size)
        before = {name: buffer.clone() for name, buffer in self.objective.named_buffers()}
        needed = count_parts(self._example_loss, self.parameters, batch, self.hardware)
        # A resumed run keeps its parts, since batch norm and Dice see one part at a time.
        kept = self.parts if batch % self.parts == 0 else 1
        self.parts = max(self.processes.gather(max(needed, kept)))
        if self.parts > 1:
            warn(f"A batch of {batch} does not fit in memory, so it goes in {self.parts} parts.")
        example, is_own = self._example(batch // self.parts), self.network.is_own
        # A graph would replay whatever a user's Python code happened to do when it was captured.
        graphs = self.processes.size == 1 and self.parts == 1 and not is_own
        self.forward = accelerated(self.objective, example, self.hardware, compiled, graphs)
        self.objective.load_state_dict(before, strict=False)
        if self.processes.size > 1:
            self.forward = DistributedDataParallel(self.forward, find_unused_parameters=is_own)

    def step(
        self, images: Tensor, classes: Tensor, number: int, rate: float, steady: bool = False
    ) -> float | None:
        """Learn from one batch of crops. Returns the loss, or None if the step was skipped.

        `steady` averages the batch norms over more batches, for when the weights barely move.
        """
        plan = self.plan
        torch.manual_seed(hash((plan.request.seed, self.processes.rank, number)) % 2**32)
        images, classes = augment(self.hardware.upload(images), self.hardware.upload(classes), plan)
        images = self.hardware.arrange(images)
        before = [buffer.clone() for buffer in self.statistics]
        loss = self._backward(images, classes)
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        norm = nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        value, length = torch.stack([loss, norm]).tolist()  # the step's one wait for the device
        good = length < float("inf")
        if good:
            if plan.recipe.clip and length > plan.recipe.clip:
                nn.utils.clip_grads_with_norm_(self.parameters, plan.recipe.clip, norm)
            for optimiser in self.optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = rate
                optimiser.step()
            if steady and before:  # a compiled or captured step has its momentum built in
                torch._foreach_lerp_(self.statistics, before, 1 - _STEADY_SHARE)
        elif before:
            torch._foreach_copy_(self.statistics, before)
        self.scaler.update()
        self.objective.zero_grad()
        self.bad_steps = 0 if good else self.bad_steps + 1
        if self.bad_steps >= MAX_BAD_STEPS:
            raise LaminaError(
                f"The loss or its gradient was not finite for {MAX_BAD_STEPS} steps in a row, up "
                f"to step {number + 1}, in {self.hardware.dtype} at a learning rate of {rate:.2g}. "
                'Lower learning_rate, or set precision = "float32", in `config=`.'
            )
        return value if good else None

    def share_statistics(self) -> None:
        """Give every process the first one's batch-norm statistics, which each gathers alone."""
        if self.processes.size > 1:
            for buffer in self.statistics:
                distributed.broadcast(buffer, 0)

    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint must hold to continue with the same steps."""
        state = {f"objective/{name}": t for name, t in self.objective.state_dict().items()}
        for n, optimiser in enumerate(self.optimisers):
            for index, values in optimiser.state_dict()["state"].items():
                state |= {f"optimiser{n}/{index}/{key}": t for key, t in values.items()}
        return state | {"parts": torch.tensor(self.parts)}

    def _restore(self, state: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): t for k, t in state.items() if k.startswith(prefix)}

        self.parts = int(state.get("parts", 1))
        self.objective.load_state_dict(under("objective/"))
        for n, optimiser in enumerate(self.optimisers):
            saved = optimiser.state_dict()
            for index, weight in enumerate(optimiser.param_groups[0]["params"]):
                values = under(f"optimiser{n}/{index}/")
                for key in {"exp_avg", "exp_avg_sq", "momentum"} & set(values):
                    # A step walks a weight and its moments in the weight's memory order.
                    values[key] = torch.empty_like(weight).copy_(values[key])
                if values:
                    saved["state"][index] = values
            optimiser.load_state_dict(saved)

    def _backward(self, images: Tensor, classes: Tensor) -> Tensor:
        total = torch.zeros((), device=images.device)
        for n, part in enumerate(
            zip(images.chunk(self.parts), classes.chunk(self.parts), strict=True)
        ):
            waits = isinstance(self.forward, DistributedDataParallel) and n < self.parts - 1
            with self.forward.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with self.hardware.autocast():
                    loss = self.forward(*part) / self.parts
                self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _example(self, batch: int) -> tuple[Tensor, Tensor]:
        channels, device = self.plan.info.preprocessing.channels, self.hardware.device
        images = torch.randn(batch, channels, *self.plan.patch_shape, device=device)
        classes = torch.zeros(batch, *self.plan.patch_shape, dtype=torch.long, device=device)
        return self.hardware.arrange(images), classes

    def _example_loss(self, batch: int) -> Tensor:
        """This is the network's first call, so it is where a user's network shows a fault."""
        images, classes = self._example(batch)
        try:
            with self.hardware.autocast():
                return self.objective(images, classes)
        except (RuntimeError, ValueError, AssertionError) as error:
            if not self.network.is_own or is_out_of_memory(error):
                raise
            raise LaminaError(
                f"{self.plan.info.network.name} fails on images of shape {list(images.shape)}: "
                f"{error}\nIf it needs another size, give it the attribute `multiple`, "
                "`input_size` or `spatial_dims`, or set patch in `config=`."
            ) from error


def _thin_maps_in_float32(
    layer: nn.Conv3d | nn.ConvTranspose3d, inputs: tuple[Any, ...], output: Tensor
) -> Tensor:
    """A forward hook: repeat a 3D convolution in float32 if its kernel is deeper than its map.

    In bfloat16, oneDNN's weight gradient for such a map comes from uninitialised memory (seen with
    torch 2.14 on AMD's AVX-512, for two slices). It swamps the whole step's gradient.
    """
    if not output.requires_grad or inputs[0].shape[2] >= layer.kernel_size[0]:
        return output
    with without_autocast(output):
        return layer.forward(inputs[0].float(), *inputs[1:]).to(output.dtype)


def count_parts(loss: Loss, weights: Sequence[Tensor], batch: int, hardware: Hardware) -> int:
    """Into how few equal parts a batch must be split, for a step to fit in memory.

    A GPU is simply tried. On a CPU the need is estimated, since the system would kill a process
    that took too much.
    """
    choices = [parts for parts in range(1, batch + 1) if batch % parts == 0]
    advice = "Set a smaller patch in `config=`, or choose a smaller network."
    if hardware.device.type != "cpu":
        for parts in choices:
            if _fits(loss, weights, batch // parts):
                return parts
        raise LaminaError(f"One patch does not fit in the memory of {hardware}. {advice}")

    samples = min(batch, 2)  # batch norm may need two
    each = _PEAK_OVER_SAVED * saved_bytes(lambda: loss(samples), weights) / samples
    fixed, spare = _WEIGHT_COPIES * sum(weight.nbytes for weight in weights), spare_bytes()
    for parts in choices:
        if fixed + each * batch / parts <= spare:
            return parts
    warn(
        f"A step on one patch needs about {(fixed + each) / 1e9:.1f} GB, and this machine can "
        f"spare {max(0, spare) / 1e9:.1f} GB, so the system may end the run. {advice}"
    )
    return batch


def _fits(loss: Loss, weights: Sequence[Tensor], samples: int) -> bool:
    try:
        # Stands in for the optimiser's moments, which the first real step will add.
        moments = [torch.empty_like(weight) for weight in (*weights, *weights)]
        loss(samples).backward()
        del moments
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        for weight in weights:
            weight.grad = None
    return True


def should_compile(plan: Plan, hardware: Hardware) -> bool:
    if plan.recipe.compile is not None:
        return plan.recipe.compile
    steps = (plan.epochs or 0) * plan.epoch_steps
    long = (plan.minutes or 0) >= _REPAID_MINUTES or steps >= _REPAID_STEPS
    compiler = shutil.which(os.environ.get("CC", "cc"))
    return long and hardware.is_cuda and bool(compiler and find_spec("triton"))


def accelerated(
    objective: nn.Module,
    example: tuple[Tensor, Tensor],
    hardware: Hardware,
    compiled: bool,
    graphs: bool,
) -> nn.Module:
    """`objective`, or a faster module that shares its weights. Trying it moves its batch norms."""
    if not compiled and not (graphs and hardware.is_cuda):
        return objective
    try:
        if compiled:
            mode = "reduce-overhead" if graphs and hardware.is_cuda else None
            call = torch.compile(objective.forward, mode=mode, dynamic=False)
            # The compiler would otherwise trace the backward pass under the forward's autocast.
            faster = _Calls(objective, call, _backward_without_autocast)
        else:
            # Captured with autocast inside the call, so that the backward pass stays outside.
            faster = _Calls(objective, objective.forward, hardware.autocast)
            # The graph keeps the weights' gradients on its own stream, which torch would warn of.
            torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
            with own_stream():
                torch.cuda.make_graphed_callables(faster, example)
        with hardware.autocast():
            loss = faster(*example)
        loss.backward()
    except RuntimeError as error:
        what = "be compiled" if compiled else "run as a CUDA graph"
        warn(f"The step cannot {what} here, so it runs plainly ({str(error).splitlines()[0]}).")
        return objective
    finally:
        objective.zero_grad()
    return faster


def _backward_without_autocast() -> AbstractContextManager[object]:
    from torch._functorch import config

    return config.patch(backward_pass_autocast="off")


class _Calls(nn.Module):
    """A module that runs `call` on the weights of `owner`, which stays as it is for validation."""

    def __init__(
        self,
        owner: nn.Module,
        call: Callable[[Tensor, Tensor], Tensor],
        context: Callable[[], AbstractContextManager[object]],
    ) -> None:
        super().__init__()
        self.owner, self.call, self.context = owner, call, context

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        with self.context():
            return self.call(images, classes)
