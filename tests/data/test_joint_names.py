"""Positions, commands and a model's joints pair up by name, and units become the model's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gaingym.data import Columns, read, write
from gaingym.data.joint_names import pair
from gaingym.data.logs.units import on_arm
from gaingym.errors import InputError
from gaingym.retarget.retargeting import retarget
from gaingym.sim.arm import load_arm
from gaingym.sysid.identify.identification import identify

JOINTS = ["waist", "shoulder", "elbow"]
RANGES = np.array([[-1.0, 2.0], [-1.5, 1.5], [-2.0, 1.0]])


@pytest.fixture
def arm(tmp_path):
    links = "".join(
        f'<body pos=".2 0 0"><joint name="{name}" axis="0 0 1" range="{low} {high}" '
        'armature=".05"/><geom type="capsule" fromto="0 0 0 .2 0 0" size=".02" mass=".1"/>'
        for name, (low, high) in zip(JOINTS, RANGES, strict=True)
    )
    servos = "".join(f'<position joint="{name}" kp="60" kv="4"/>' for name in JOINTS)
    (tmp_path / "arm.xml").write_text(
        f'<mujoco><compiler angle="radian"/><worldbody>{links}{"</body>" * 3}</worldbody>'
        f"<actuator>{servos}</actuator></mujoco>"
    )
    return str(tmp_path / "arm.xml")


@pytest.mark.parametrize(
    ("wanted", "found", "order"),
    [
        (["pan", "lift"], ["main_lift.pos", "main_pan.pos"], [1, 0]),
        (["leftElbow", "rightElbow"], ["cmd_right_elbow", "cmd_left_elbow"], [1, 0]),
        (["fr3_joint1", "fr3_joint2"], ["gripper", "joint_1", "joint_0"], [2, 1]),
        (["joint2", "joint10"], ["q_10", "q_2"], [1, 0]),
        (["pan", "lift"], ["qpos[0]", "qpos[1]"], None),
    ],
)
def test_names_pair_through_their_decorations(wanted, found, order):
    assert pair(wanted, found) == order


def test_a_left_arm_is_not_a_right_arm():
    with pytest.raises(InputError, match="left_pan"):
        pair(["left_pan", "left_lift"], ["right_pan", "right_lift"])


@pytest.mark.parametrize("seed", range(6))
def test_order_spelling_and_unit_of_columns_change_nothing(motion, table, arm, seed):
    rng, (q, u) = np.random.default_rng(seed), motion(rows=120)

    def figures(names, order, unit="rad", scale=1.0, signs=(1, 1, 1), zeros=(0, 0, 0)):
        values = np.hstack([x * scale * np.array(signs) + zeros for x in (q, u)])
        path = table({names[i // 3].format(JOINTS[i % 3]): values[:, i] for i in order})
        first = [i for i in order if i < 3]
        signs, zeros = (tuple(np.array(x)[first]) for x in (signs, zeros))
        log = read(path, Columns(unit=unit, signs=signs, zeros=zeros, ticks_per_turn=1000))
        commands = retarget(log, arm=arm, kp=30).episodes.stacked("commands")
        lags = [joint["lag"] for joint in identify(read(path), max_delay=0.1).to_dict()["joints"]]
        return commands[:, np.argsort(first)], np.array(lags)[np.argsort(first)]

    spellings = [("{}.pos", "{}.target"), ("Q {}", "Cmd {}"), ("{}_position", "goal_pos_{}")]
    unit, scale = [("deg", 180 / np.pi), ("ticks", 500 / np.pi)][seed % 2]
    signs, zeros = rng.choice([-1, 1], 3), rng.uniform(-200, 200, 3)
    plain = figures(("pos_{}", "cmd_{}"), range(6))
    changed = figures(spellings[seed % 3], rng.permutation(6), unit, scale, signs, zeros)
    assert_allclose(changed[0], plain[0], atol=1e-3)
    assert_allclose(changed[1], plain[1], rtol=1e-2)
    assert_allclose(plain[1], -0.04 / np.log(1 - np.linspace(0.2, 0.5, 3)), rtol=0.05)


def test_interleaved_quantities_of_two_arms(motion, lerobot):
    (q, u), sides = motion(4), ["left_pan", "left_gripper", "right_pan", "right_gripper"]
    state = np.stack([q, 9 * q, -q], axis=2).reshape(-1, 12)
    names = [f"{joint}.{kind}" for joint in sides for kind in ("pos", "vel", "torque")]
    actions = [f"{joint}.pos" for joint in sides[::-1]] + ["x.vel"]
    root = lerobot([(state, np.hstack([u[:, ::-1], u[:, :1]]))], names, actions)
    assert_array_equal(read(root)[0].positions, q)
    assert_array_equal(read(root)[0].commands, u)
    right = read(root, Columns(positions=("right_*",)))
    assert_array_equal(right[0].positions, q[:, 2:])
    assert_array_equal(right[0].commands, u[:, 2:])


@pytest.mark.parametrize(
    ("names", "read_as"),
    [
        ([["a"], ["b"]], ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        ({"arm": ["a"], "hand": ["b"]}, ("a", "b")),
        ({"left": ["a"], "right": ["a"]}, ("left_a", "right_a")),
    ],
)
def test_names_in_lists_and_dicts(motion, lerobot, names, read_as):
    assert read(lerobot([motion(2)], names, names)).metadata.joint_names == read_as


def test_a_joint_without_a_command_keeps_its_positions(motion, lerobot):
    q, u = motion()
    log = read(lerobot([(q, u[:, :0:-1])], JOINTS, JOINTS[:0:-1]))
    assert_array_equal(log[0].positions, q)
    assert_array_equal(log.commanded[0].commands, u[:, 1:])
    assert [joint["name"] for joint in identify(log).to_dict()["joints"]] == JOINTS[1:]


@pytest.mark.parametrize(
    ("states", "actions", "cause"),
    [
        (None, ["x", "y", "z", "roll", "pitch", "yaw"], "hand's pose"),
        (["x", "y", "z", "rx", "ry", "rz"], ["x", "y", "z", "rx", "ry", "rz"], "hand's pose"),
        (list("abcdef"), [f"tcp_{index}" for index in range(6)], "hand's pose"),
        (list("abcdef"), list("ghiklm"), "do not name"),
    ],
)
def test_equal_width_does_not_make_joint_targets(motion, lerobot, states, actions, cause):
    root = lerobot([motion(6)], states, actions)
    with pytest.raises(InputError, match=cause):
        identify(read(root))
    with pytest.raises(InputError, match=cause):
        read(root, Columns(commands=("action",)))


def test_other_names_than_the_models_must_be_matched_by_the_user(motion, lerobot, arm):
    q, u = motion()
    root = lerobot([(q[:, ::-1], u[:, ::-1])], list("cba"), list("cba"))
    with pytest.raises(InputError, match=r"--log\.joints"):
        retarget(read(root), arm=arm)
    result = retarget(read(root, Columns(joints=JOINTS[::-1])), arm=arm)
    assert result.episodes.metadata.joint_names == tuple(JOINTS[::-1])
    assert_allclose(result.episodes[0].commands, u[:, ::-1])


@pytest.mark.parametrize("unit", ["normalised", "deg"])
def test_lerobots_units_are_told_by_its_ticks_and_the_gripper_goes_along(
    motion, lerobot, arm, tmp_path, unit
):
    q, u = motion(4)
    grip = np.round(1500 * (0.5 + 0.5 * np.column_stack([q[:, 3], u[:, 3]]))) / 15
    ticks = np.array([2312, 2050, 2778])
    logged = np.round((q[:, :3] - RANGES.mean(axis=1)) * 4096 / 2 / np.pi) * 200 / ticks
    if unit == "deg":
        logged = (np.round(q[:, :3] * 4095 / 2 / np.pi) + 0.5) * 360 / 4095
    names = [f"{name}.pos" for name in [*JOINTS, "gripper"]]
    episode = [np.column_stack([logged, column]).astype(np.float32) for column in grip.T]
    root = lerobot([episode], names, names)
    for columns in (None, Columns(unit=unit)):
        log = read(root, columns)
        assert_allclose(
            on_arm(log, load_arm(arm), Columns()).episodes[0].positions, q[:, :3], atol=0.003
        )
        new = retarget(log, arm=arm, kp=30).episodes
        assert_allclose(new[0].commands[:, 3], grip[:, 1], atol=1e-4)
        assert new.metadata.position_units[3] == "percent"
    write(new, tmp_path / "new", "lerobot")
    again = retarget(read(tmp_path / "new"), arm=arm, action_mode="delta").episodes[0]
    assert_allclose(again.commands[:, 3] + again.positions[:, 3], grip[:, 1], atol=1e-4)


def test_an_unknown_unit_is_asked_for_and_a_header_can_give_it(motion, table, arm):
    q, u = motion()
    degrees = {f"q{joint}": np.degrees(q[:, joint]) for joint in range(3)}
    with pytest.raises(InputError, match=r"'waist' goes from .* --log\.unit"):
        retarget(read(table(degrees)), arm=arm)
    columns = {f"{name} (deg)": values for name, values in degrees.items()}
    log = read(table(columns | {f"target{joint}_rad": u[:, joint] for joint in range(3)}))
    assert_allclose(log[0].commands, np.degrees(u))
    assert_allclose(on_arm(log, load_arm(arm), Columns()).episodes[0].commands, u)


@pytest.mark.parametrize(("turn", "low"), [(360, -180), (2 * np.pi, 0), (4096, 0)])
@pytest.mark.parametrize("wrapped", ["both", "positions", "targets"])
def test_angles_that_wrap_are_unwrapped(motion, table, turn, low, wrapped):
    q, u = (x[:, 0] * turn / 6 + low + turn for x in motion(1))
    positions = q if wrapped == "targets" else (q - low) % turn + low
    targets = u if wrapped == "positions" else (u - low) % turn + low
    (episode,) = read(table({"q": positions, "target": targets}))
    assert_allclose(np.diff(episode.positions[:, 0]), np.diff(q), atol=1e-9)
    assert_allclose((episode.commands - episode.positions)[:, 0], u - q, atol=1e-9)


def test_a_step_of_five_degrees_is_not_a_wrap(table):
    targets = 5.0 * (np.arange(200) // 20 % 2)
    (episode,) = read(table({"q": np.roll(targets, 1), "target": targets, "episode": targets * 0}))
    assert_array_equal(episode.commands[:, 0], targets)
    assert np.ptp(episode.positions) == 5


def test_logs_that_wrap_end_up_on_one_turn(motion, table):
    q = motion(1)[0][:, 0] * 10
    paths = [table({"q": (q + at + 180) % 360 - 180}, f"{at}.csv") for at in (178, 190)]
    first, second = read(paths)
    assert_allclose(second.positions - first.positions, 12)


@pytest.mark.parametrize(
    ("position", "command"),
    [
        ("{}_angle", "{}_goal"),
        ("{}", "{}_cmd"),
        ("q_{}", "q_{}_des"),
        ("state.{}", "action.{}"),
        ("follower_{}.pos", "leader_{}.pos"),
        ("/joint_states/{}/position", "/cmd/{}/position"),
    ],
)
def test_columns_that_come_in_pairs_need_no_flags(motion, table, position, command):
    q, u = motion()
    columns = {command.format(JOINTS[j]): u[:, j] for j in (2, 0, 1)} | {"cmd_count": u[:, 0]}
    (episode,) = read(table(columns | {position.format(JOINTS[j]): q[:, j] for j in range(3)}))
    assert_allclose(episode.positions, q)
    assert_allclose(episode.commands, u)


def test_a_whole_observation_is_not_taken_for_positions(motion, tmp_path):
    q, u = motion()
    np.savez(tmp_path / "log.npz", obs=q, actions=u)
    with pytest.raises(InputError, match="--positions"):
        read(tmp_path / "log.npz")


@pytest.mark.parametrize(
    ("states", "actions"),
    [
        (["motor_0", "motor_1", "motor_2"], ["x", "y", "gripper"]),
        (["x", "y", "z"], ["motor_0", "motor_1", "motor_2"]),
        (["joint_1", "joint_2", "joint_4"], ["joint_1", "joint_2", "joint_3"]),
    ],
)
def test_as_many_commands_as_joints_is_not_enough(motion, lerobot, states, actions):
    episodes = read(lerobot([motion()], states, actions))
    assert episodes[0].commands is None
    assert "Read no commands" in episodes.notes[0]


def test_a_gantry_has_joints_named_x_and_y(motion, lerobot):
    q, u = motion()
    episodes = read(lerobot([(q, u[:, ::-1])], ["x", "y", "z"], ["z", "y", "x"]))
    assert_array_equal(episodes[0].commands, u)


@pytest.mark.parametrize(
    ("name", "mode"), [("cmd_vel", "velocity"), ("cmd (rad/s)", "velocity"), ("delta", "delta")]
)
def test_a_listed_command_still_says_what_it_is(motion, table, name, mode):
    q, u = motion(1)
    path = table({"q": q[:, 0], name: u[:, 0]})
    assert read(path, Columns(commands=name)).metadata.action_mode == mode


def test_a_motor_drive_is_no_target_and_a_stray_gripper_is_named(motion, table):
    q, u = motion(2)
    episodes = read(table({"q0": q[:, 0], "cmd_pwm": u[:, 0], "gripper_pos": q[:, 1]}))
    assert episodes[0].commands is None
    assert "gripper_pos" in episodes.notes[0]


def test_an_array_of_joint_names_names_the_columns(motion, tmp_path):
    q, u = motion()
    for name, order in (("a", [0, 1, 2]), ("b", [2, 0, 1])):
        names = np.array(JOINTS)[order]
        np.savez(tmp_path / f"{name}.npz", q=q[:, order], qdes=u[:, order], joint_names=names)
    episodes = read([tmp_path / "a.npz", tmp_path / "b.npz"])
    assert episodes.metadata.joint_names == tuple(JOINTS)
    assert_array_equal(episodes[1].commands, u)
