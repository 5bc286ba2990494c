"""Put a held square peg into a chamfered hole whose position is known only roughly."""

from itertools import product

import mujoco
import numpy as np

from gaingym.checks import Array
from gaingym.sim.arm import Arm
from gaingym.sim.scene import Scene
from gaingym.tasks.grasping.objects import ANY_FACE, QUARTER, Block, Initial, Spot, length
from gaingym.tasks.grasping.subtasks import Move, Place, Subtask
from gaingym.tasks.grasping.task import Grasping
from gaingym.tasks.state import Draws, Start, State

HOLE, SPREAD = np.array([0.0, 0.14]), np.array([0.05, 0.04])  # in units of the table's size
# In widths of the peg.
PEG, DEPTH, WALL, CLEARANCE, CHAMFER, UNCERTAINTY = 1.6, 0.65, 0.6, 0.025, 0.16, 0.1
SLOPE = np.radians(25)  # of the chamfer, from the vertical
_DROP = CHAMFER / np.tan(SLOPE)
CREEP = 0.3  # peg widths per second, down the chamfer
PRESS = 20.0  # N, for a peg 4 cm wide
_SOCKET, _COLOUR = "gaingym_socket", (0.35, 0.5, 0.7, 1.0)


class _Seat(Place):
    def misalignment(self, state: State) -> Array:
        # Without this in the reward, an agent learns to hover over the rim with the peg askew.
        aside = np.tanh(length(state.to_goal[:, :2]) / (0.3 * self.width))
        return aside + 2 * (np.abs(state.heading) + length(state.object_tilt))

    def carry(self, task: Grasping, state: State, to_goal: Array) -> Move:
        lateral, above = length(to_goal[:, :2]) / self.width, -to_goal[:, 2] / self.width - DEPTH
        # Below the rim the chamfer guides the peg, since the hole's true position is not observed.
        inside = np.clip(-above / 0.03, 0, 1) * (lateral < 0.4)
        misalignment = np.hypot(lateral, state.heading) * (1 - inside)
        height = np.clip(2 * misalignment - 0.12, -0.02, 0.5)
        creep = CREEP * np.where(above < -_DROP, 2, 1)
        sinking = np.minimum(-task.rate * above, -creep)
        rise = np.where(height < 0, sinking, task.rate * (height - above))
        free = np.where(lateral < 0.4, 1 - inside, np.clip(5 * above, 0, 1))
        sideways = task.rate * to_goal[:, :2] * free[:, None]
        # A stalled velocity pushes sideways too, through the joints' damping, and would jam the
        # peg. So once the peg touches the socket, the expert presses straight down.
        scale = task.table.force_scale
        contact = inside * np.clip(state.force / (0.4 * PRESS * scale), 0, 1)
        press = task.weight(self.item) - scale * (inside + PRESS * contact)
        velocity = np.column_stack([sideways, self.width * rise * (1 - contact)])
        return Move(velocity, -state.heading * free, np.outer(press, [0, 0, 1]))


class Insert(Grasping):
    """Seat the peg and let go, without pressing on the socket or the table too hard."""

    headings, most_turn = ANY_FACE, np.radians(50)
    most_force = PRESS + 1
    fails_by = "press too hard or lose the peg"

    def __init__(self, arm: Arm, dt: float, force_limit: float | None = None) -> None:
        super().__init__(arm, dt, force_limit)
        self.start_opening = -1.0
        self.policy_inputs |= {"heading": 0.2, "force": PRESS / 2}

    def plan(self) -> list[Subtask]:
        self.peg, self.goal = Block(self.table, "object", PEG), Spot(self.table, "goal")
        return [_Seat(self.peg, self.goal, tolerance=0.4)]

    def build(self, scene: Scene) -> None:
        super().build(scene)
        socket = scene.spec.worldbody.add_body(name=_SOCKET, mocap=True)
        inner, sin, cos = 0.5 + CLEARANCE, np.sin(SLOPE), np.cos(SLOPE)
        long, low, thick = inner + WALL, DEPTH - _DROP, 0.1
        # Each side is a low wall, a slanted strip above that, and a higher wall behind both. The
        # low wall is set back slightly, or a peg pressed into the strip would land on it.
        strip = inner + CHAMFER / 2 + thick * cos, low + _DROP / 2 - thick * sin
        parts = [
            ((inner + WALL / 2, low / 2), (WALL / 2 - 0.01, low / 2), 0),
            (strip, (thick, _DROP / cos / 2), SLOPE),
            ((inner + (WALL + CHAMFER) / 2, DEPTH / 2), ((WALL - CHAMFER) / 2, DEPTH / 2), 0),
        ]
        for side, ((x, z), (half_x, half_z), tilt) in product(range(4), parts):
            angle = side * QUARTER
            at = self.width * np.array([x * np.cos(angle), x * np.sin(angle), z])
            half = self.width * np.array([half_x, long, half_z])
            box = scene.add_box(socket, half, at, _COLOUR)
            mujoco.mju_euler2Quat(box.quat, np.array([angle, tilt, 0]), "zyx")
            box.priority, box.friction[0], box.condim = box.priority + 1, 0.2, 3
        scene.sense_contact(socket)

    def start(self, draws: Draws) -> Start:
        shares, floor = 2 * draws.uniform(4) - 1, np.zeros(len(draws))
        nominal = np.column_stack([(HOLE + SPREAD * shares[:, :2]) * self.table.size, floor])
        hole = nominal + np.column_stack([UNCERTAINTY * self.width * shares[:, 2:], floor])
        socket = np.hstack([self.table.world(hole), self.table.quaternion(floor)])
        q = self.scattered(draws)
        tips, axes, _ = self.arm.frames(q)
        peg = np.hstack([tips + axes[..., 2] * self.width * (PEG / 2 - 0.5), np.empty((len(q), 4))])
        for quaternion, matrix in zip(peg[:, 3:], axes, strict=True):
            mujoco.mju_mat2Quat(quaternion, matrix.ravel())
        things = Initial(self.peg.name, joints={self.peg.body: peg}, bodies={_SOCKET: socket})
        return self.begin(draws, self.goal.at(nominal[:, :2]), things, q=q)

    def lost(self, state: State) -> Array:
        toppled = (length(state.object_tilt) > 0.9) & (state.unheld > 0)
        return super().lost(state) | toppled
