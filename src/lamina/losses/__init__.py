"""Dice, cross-entropy and MUTATION."""

from lamina.losses.mutation import MutationLoss

__all__ = ["MutationLoss"]
