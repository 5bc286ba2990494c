"""Linear error dynamics of a PD-controlled arm, and bounds on its failure. See docs/theory.md.

It follows "A Nonasymptotic Theory of Gain-Dependent Error Dynamics in Behavior Cloning"
(arXiv 2604.14484), and needs only NumPy and SciPy.
"""

from gaingym.theory import canonical
from gaingym.theory.bounds import (
    directional_tail,
    euclidean_tail,
    failure_bound,
    generalisation_slack,
    loss_bound,
    stepwise_bound,
    tail_radius,
)
from gaingym.theory.certificate import Certificate, certify, joint_indices
from gaingym.theory.checks import UnstableError
from gaingym.theory.estimate import FailureEstimate, failure_estimate, sample_distances
from gaingym.theory.gain import amplification, h2_norm_squared, stationary_amplification
from gaingym.theory.grid import landscape
from gaingym.theory.loop import Loop
from gaingym.theory.noise import ActionError, Errors, Gust
from gaingym.theory.ordering import Ordering, compare_proxies, corners, order_corners, regime
from gaingym.theory.proxy import (
    continuous_proxy,
    finite_means,
    finite_proxies,
    servo_torque,
    stationary_mean,
    stationary_proxy,
)
from gaingym.theory.shape import NoCertificateError

__all__ = [
    "ActionError",
    "Certificate",
    "Errors",
    "FailureEstimate",
    "Gust",
    "Loop",
    "NoCertificateError",
    "Ordering",
    "UnstableError",
    "amplification",
    "canonical",
    "certify",
    "compare_proxies",
    "continuous_proxy",
    "corners",
    "directional_tail",
    "euclidean_tail",
    "failure_bound",
    "failure_estimate",
    "finite_means",
    "finite_proxies",
    "generalisation_slack",
    "h2_norm_squared",
    "joint_indices",
    "landscape",
    "loss_bound",
    "order_corners",
    "regime",
    "sample_distances",
    "servo_torque",
    "stationary_amplification",
    "stationary_mean",
    "stationary_proxy",
    "stepwise_bound",
    "tail_radius",
]
