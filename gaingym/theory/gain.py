"""How much the loop amplifies action errors: the index Γ and the H₂ norm."""

import numpy as np
from numpy.typing import ArrayLike

from gaingym.theory import checks, dynamics
from gaingym.theory.loop import Loop
from gaingym.theory.noise import ActionError
from gaingym.theory.proxy import stationary_proxy


def amplification(
    loop: Loop, steps: int, *, chunk: int = 1, output: ArrayLike | None = None
) -> float:
    """Γ_T = Σ_{s<T} ‖C Aˢ B‖², so that λmax(X_t) ≤ Γ_T × loss for every t ≤ T = `steps`.

    It has no unit for position targets, and is in s² for a velocity servo. `output`, (m, n),
    measures J e in place of e.

    With `chunk` = H the policy emits H commands at once. Their errors may depend on each other in
    any way, and the loss is the squared error *summed* over the chunk. The index is the largest
    over all steps, since a run can leave its tube in the middle of a chunk.

    >>> round(amplification(Loop(1.0, kp=50, kd=40, dt=0.02), 50), 6)
    0.011437
    """
    chunk = checks.horizon(chunk, "chunk")
    response = checks.output_map(output, loop.n) @ loop.impulse_response(steps)
    gram = response @ dynamics.transpose(response)
    if chunk > 1:
        total = np.cumsum(gram, axis=0)
        gram = total.copy()
        gram[chunk:] -= total[:-chunk]
    gains = np.linalg.eigvalsh(gram)[:, -1]
    # At step t the chunks so far began t, t − H, t − 2H, … steps ago.
    return float(np.bincount(np.arange(steps) % chunk, weights=gains).max())


def stationary_amplification(loop: Loop) -> float:
    """Γ∞, the limit of Γ_T. Raises UnstableError if it is infinite.

    Terms past the size limit on steps enter by their Frobenius norm, which errs upwards.
    """
    loop.require_stable("limit of the amplification")
    tail = dynamics.lyapunov(loop.a.T, loop.c.T @ loop.c)
    states, jump = loop.b[None], loop.a
    while True:
        total = np.sum(np.linalg.norm(states[:, : loop.n], 2, axis=(1, 2)) ** 2)
        ahead = jump @ loop.b
        rest = np.trace(ahead.T @ tail @ ahead)
        if loop.n == 1 or rest <= 1e-12 * total or 2 * len(states) > checks.MAX_STEPS:
            return float(total + rest)
        states, jump = np.concatenate([states, jump @ states]), jump @ jump


def h2_norm_squared(loop: Loop) -> float:
    """Σ_s ‖C Aˢ B‖²_F. It equals Γ∞ for one joint, and lies between Γ∞ and n Γ∞ for n."""
    return float(np.trace(stationary_proxy(loop, ActionError(1.0))))
