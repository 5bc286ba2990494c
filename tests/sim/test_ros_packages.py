"""A URDF whose meshes are named as ROS names them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gaingym.errors import InputError
from gaingym.sim import mjcf
from gaingym.sim.arm import load_arm

MESH = "v 0 0 0\nv .3 0 0\nv 0 .03 0\nv 0 0 .03\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def write_urdf(path, mesh):
    inertia = '<inertia ixx=".002" iyy=".002" izz=".002" ixy="0" ixz="0" iyz="0"/>'
    links = "".join(
        f'<link name="l{i}"><inertial><origin xyz=".15 0 0"/><mass value="0.5"/>{inertia}'
        f'</inertial><collision><geometry><mesh filename="{mesh}"/></geometry></collision></link>'
        f'<joint name="j{i}" type="revolute"><parent link="l{i - 1}"/><child link="l{i}"/>'
        f'<origin xyz=".3 0 0"/><axis xyz="0 0 1"/><limit lower="-2" upper="2" effort="9"/></joint>'
        for i in (1, 2)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<robot name="arm"><link name="l0"/>{links}</robot>')
    return path


@pytest.mark.parametrize(
    ("urdf", "mesh"),
    [
        ("arm/urdf/arm.urdf", "arm/meshes"),
        ("arm-main/urdf/arm.urdf", "arm-main/meshes"),
        ("src/bringup/urdf/arm.urdf", "src/arm/meshes"),
        ("here/arm.urdf", "opt/ros/share/arm/meshes"),
    ],
)
def test_a_packages_mesh_is_found_and_travels_with_the_model(tmp_path, monkeypatch, urdf, mesh):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "opt/ros"))
    (tmp_path / mesh).mkdir(parents=True)
    (tmp_path / mesh / "link.obj").write_text(MESH)
    spec, model = mjcf.read_spec(write_urdf(tmp_path / urdf, "package://arm/meshes/link.obj"))
    assert model.nmeshvert == 4
    archive = mjcf.to_archive(spec)
    shutil.rmtree(tmp_path / mesh)
    # Two rods of 0.5 kg, stretched out, about the first joint.
    expected = 2 * 0.002 + 0.5 * (0.15**2 + 0.45**2)
    assert load_arm(mjcf.from_archive(archive)).inertia(np.zeros(2))[0, 0] == pytest.approx(
        expected
    )


def test_a_missing_mesh_is_named_and_one_that_mujoco_cannot_read_is_left_out(tmp_path):
    with pytest.raises(InputError, match=r"package://arm/link\.stl.*ROS_PACKAGE_PATH"):
        load_arm(write_urdf(tmp_path / "arm.urdf", "package://arm/link.stl"))
    assert load_arm(write_urdf(Path(tmp_path, "arm.urdf"), "package://arm/link.dae")).n == 2
