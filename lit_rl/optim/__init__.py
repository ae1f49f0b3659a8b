"""A natural-gradient optimizer, its five curvatures and its two step rules."""

from lit_rl.optim.curvature import Curvature
from lit_rl.optim.diagonal import Diagonal
from lit_rl.optim.distributions import ValueFisher, value_distribution
from lit_rl.optim.ekfac import EKFAC
from lit_rl.optim.hessian_free import HessianFree
from lit_rl.optim.kfac import KFAC
from lit_rl.optim.natural_gradient import NaturalGradient
from lit_rl.optim.problem import Problem
from lit_rl.optim.step_rules import CappedStep, LineSearch, StepRule
from lit_rl.optim.tengrad import TENGraD

__all__ = [
    "EKFAC",
    "KFAC",
    "CappedStep",
    "Curvature",
    "Diagonal",
    "HessianFree",
    "LineSearch",
    "NaturalGradient",
    "Problem",
    "StepRule",
    "TENGraD",
    "ValueFisher",
    "value_distribution",
]
