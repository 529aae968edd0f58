"""Ordinary differential equations, whose integrator is compiled into the gradient."""

from ppl_logp.ode.equation import DifferentialEquation
from ppl_logp.ode.events import Doses, Input, Jumps
from ppl_logp.ode.solving import solve

__all__ = ["DifferentialEquation", "Doses", "Input", "Jumps", "solve"]
