"""The recording's own commands as a policy, which shows what a rehearsal can pass at all."""

from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.control.modes import ActionMode
from gaingym.data.recorded.recording import Recording
from gaingym.tasks import State


class Replay:
    """Sends each recorded target at its time. It must start at an episode's first frame."""

    batched = reads_state = True

    def __init__(self, recording: Recording, mode: ActionMode) -> None:
        self._recording, self._mode = recording, mode

    def start(self, n: int, rng: np.random.Generator) -> Array:
        return np.zeros(n, int)

    def act(self, state: State, step: Array) -> tuple[Array, Any]:
        recording = self._recording
        episode = recording.episode[state.frame.astype(int)]
        frames = np.minimum(recording.first[episode] + step, recording.last[episode])
        frames -= np.isnan(recording.commands[frames, 0])  # the last frame may have no command
        recorded = recording.values[frames, : recording.joints]
        target = self._mode.to_target(recording.commands[frames], recorded)
        return self._mode.to_command(target, state.positions), step + 1
