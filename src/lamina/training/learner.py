# MOVED
"""Kept until labelling calls `Trainer.start`."""

from lamina.model.inference import Engine
from lamina.networks.base import Network
from lamina.training.trainer import Trainer
from lamina.training.validation import engine_of


class Learner(Trainer):
    def get_ready(self, batch: int, compiled: bool) -> None:
        self._fit_to_device(compiled)

    def engine(self, network: Network | None = None) -> Engine:
        return engine_of(network or self.network, self.hardware)
