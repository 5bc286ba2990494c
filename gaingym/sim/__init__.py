"""Arms and their physics: MJCF, the scene, the servo's law, disturbances and the batch."""
