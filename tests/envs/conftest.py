import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

REAL_ARMS = {"fr3": "fr3/fr3.xml", "panda": "panda/panda.xml", "so_arm100": "so_arm100/scene.xml"}


@pytest.fixture(autouse=True, scope="module")
def _quiet_machine(tmp_path_factory):
    """One BLAS thread, and a scratch folder for the log that MuJoCo writes where it runs."""
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture
def arm(request):
    """The `arm` argument for a built-in or a real arm's name."""
    if request.param not in REAL_ARMS:
        return request.param
    if not (folder := os.environ.get("GAINGYM_TEST_DATA")):
        pytest.skip("GAINGYM_TEST_DATA is unset")
    return str(Path(folder, "arms", REAL_ARMS[request.param]))


@pytest.fixture
def make_vector():
    """`gymnasium.make_vec`, where it makes the native batch."""
    if gymnasium.__version__.startswith("0."):
        pytest.skip("the native VectorEnv needs Gymnasium 1.x")
    return gymnasium.make_vec


@pytest.fixture
def make_sb3():
    pytest.importorskip("stable_baselines3")
    from gaingym.sb3 import make_vec_env

    return make_vec_env


@pytest.fixture
def expert_wins():
    """Which of a core's simulations the expert brings to success, one episode each."""

    def run(core):
        obs = core.reset(0, np.arange(core.num_envs))
        active, won = np.ones(core.num_envs, bool), np.zeros(core.num_envs, bool)
        while active.any():
            outcome = core.step(core.expert(obs), active)
            won |= active & outcome.success
            active &= ~(outcome.terminated | outcome.truncated)
            obs = core.obs
        return won

    return run
