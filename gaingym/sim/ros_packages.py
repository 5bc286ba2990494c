"""The meshes that a URDF names by a ROS package's URL, which MuJoCo does not resolve."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import mujoco

from gaingym.errors import InputError

_READABLE = (".stl", ".obj", ".msh")


def find_ros_meshes(spec: mujoco.MjSpec, urdf: Path) -> None:
    """Give each `package://` or `file://` mesh of the model in the file `urdf` its path."""
    for mesh in spec.meshes:
        scheme, _, rest = mesh.file.partition("://")
        if scheme not in ("package", "file"):
            continue
        if Path(rest).suffix.lower() not in _READABLE and _only_shapes(spec, mesh.name):
            # Such as COLLADA. The link keeps its mass, and is not drawn.
            for geom in [geom for geom in spec.geoms if geom.meshname == mesh.name]:
                spec.delete(geom)
            spec.delete(mesh)
        elif scheme == "file":
            mesh.file = unquote(rest)
        else:
            package, _, name = rest.partition("/")
            places = (folder / name for folder in _package_folders(package, urdf.absolute()))
            if (file := next(filter(Path.is_file, places), None)) is None:
                raise InputError(
                    f"{urdf} needs {mesh.file}, and no package around it has that file. Add the "
                    f"folder that holds {package} to the variable ROS_PACKAGE_PATH."
                )
            mesh.file = str(file)


def _only_shapes(spec: mujoco.MjSpec, mesh: str) -> bool:
    """Whether each link with this mesh states its inertia."""
    bodies = [body for body in spec.bodies if any(geom.meshname == mesh for geom in body.geoms)]
    return all(body.explicitinertial or not body.joints for body in bodies)


def _package_folders(package: str, urdf: Path) -> Iterator[Path]:
    """Candidate folders for a package: in a workspace around the file, or where ROS would look."""
    for variable, inner in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
        roots = [Path(root) for root in os.environ.get(variable, "").split(os.pathsep) if root]
        yield from (root if root.name == package else root / inner / package for root in roots)
    yield from (folder / package for folder in urdf.parents)
    # A download or a clone often has another name than its package.
    yield from urdf.parents[:3]
