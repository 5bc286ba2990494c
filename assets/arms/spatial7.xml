<!-- Seven joints under gravity: a shoulder of three, an elbow, and a wrist of three. -->
<mujoco model="spatial7">
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" rgba="0.9 0.91 0.93 1"/>
    <joint armature="0.3" damping="0.2" range="-2.9 2.9" actuatorfrcrange="-150 150"/>
    <position kp="300" kv="40"/>
    <default class="wrist">
      <joint armature="0.15" damping="0.1" actuatorfrcrange="-50 50"/>
      <position kp="100" kv="10"/>
    </default>
    <default class="hub">
      <geom type="cylinder" zaxis="0 1 0" mass="0" rgba="0.25 0.47 0.75 1"/>
    </default>
  </default>
  <worldbody>
    <geom type="cylinder" fromto="0 0 0 0 0 0.12" size="0.08" rgba="0.22 0.24 0.28 1"/>
    <body name="turret" pos="0 0 0.32">
      <joint name="shoulder_yaw" axis="0 0 1"/>
      <geom fromto="0 0 -0.18 0 0 0" size="0.055" mass="3"/>
      <body name="shoulder">
        <joint name="shoulder_pitch" axis="0 1 0" range="-2 2"/>
        <geom class="hub" size="0.062 0.07"/>
        <geom fromto="0 0 0 0 0 0.2" size="0.05" mass="2"/>
        <body name="upper_arm" pos="0 0 0.2">
          <joint name="shoulder_roll" axis="0 0 1"/>
          <geom fromto="0 0 0 0 0 0.2" size="0.046" mass="2"/>
          <body name="elbow" pos="0 0 0.2">
            <joint name="elbow" axis="0 1 0" range="0.1 2.7"/>
            <geom class="hub" size="0.052 0.06"/>
            <geom fromto="0 0 0 0 0 0.2" size="0.04" mass="1.5"/>
            <body name="forearm" pos="0 0 0.2" childclass="wrist">
              <joint name="forearm_roll" axis="0 0 1"/>
              <geom fromto="0 0 0 0 0 0.2" size="0.035" mass="1"/>
              <body name="wrist" pos="0 0 0.2">
                <joint name="wrist_pitch" axis="0 1 0" range="-2.1 2.1"/>
                <geom class="hub" size="0.04 0.045"/>
                <geom fromto="0 0 0 0 0 0.06" size="0.03" mass="0.6"/>
                <body name="flange" pos="0 0 0.08">
                  <joint name="wrist_roll" axis="0 0 1"/>
                  <geom type="cylinder" size="0.032 0.012" mass="0.3" rgba="0.22 0.24 0.28 1"/>
                  <geom fromto="0 0 0 0 0 0.11" size="0.007" mass="0.05" rgba="0.22 0.24 0.28 1"/>
                  <site name="tip" pos="0 0 0.12"/>
                  <site name="flange" pos="0 0 0.012" group="5"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder_yaw"/>
    <position joint="shoulder_pitch"/>
    <position joint="shoulder_roll"/>
    <position joint="elbow"/>
    <position joint="forearm_roll" class="wrist"/>
    <position joint="wrist_pitch" class="wrist"/>
    <position joint="wrist_roll" class="wrist"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0.35 0 1.6 0 1.1 0"/>
  </keyframe>
</mujoco>
