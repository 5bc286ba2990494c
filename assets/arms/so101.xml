<!--
  The SO-101 in simple shapes. Lengths, masses, ranges and the zero pose are those published for it
  by TheRobotStudio, and the motors' figures those of MuJoCo Menagerie's model. Kp is within the
  10 to 20 N·m/rad that real logs show at LeRobot's P of 16.
-->
<mujoco model="so101">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.028" damping="0.6" frictionloss="0.052"/>
    <position kp="17" kv="0.6" forcerange="-2.94 2.94"/>
    <geom type="box" mass="0" rgba="0.95 0.8 0.25 1"/>
    <default class="motor">
      <geom size="0.022 0.017 0.012" rgba="0.15 0.16 0.18 1"/>
    </default>
  </default>
  <worldbody>
    <body name="base">
      <geom pos="0.02 0 0.008" size="0.045 0.045 0.008" mass="0.147"/>
      <geom class="motor" pos="0.03 0 0.038" size="0.025 0.014 0.022"/>
      <body name="shoulder" pos="0.0388 0 0.0624">
        <joint name="shoulder_pan" axis="0 0 -1" range="-1.91986 1.91986"/>
        <geom pos="0.018 0 0.012" size="0.032 0.022 0.01" mass="0.04"/>
        <geom class="motor" pos="0.0304 0 0.042" size="0.012 0.017 0.022" mass="0.06"/>
        <body name="upper_arm" pos="0.0304 0 0.0542">
          <joint name="shoulder_lift" range="-1.74533 1.74533"/>
          <geom pos="0 0 0.057" size="0.01 0.024 0.066" mass="0.045"/>
          <geom class="motor" pos="0.016 0 0.1126" mass="0.058"/>
          <body name="lower_arm" pos="0.028 0 0.1126">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <geom pos="0.05 0 0" size="0.06 0.022 0.01" mass="0.046"/>
            <geom class="motor" pos="0.125 0 0.0052" mass="0.058"/>
            <body name="wrist" pos="0.1349 0 0.0052">
              <joint name="wrist_flex" range="-1.65806 1.65806"/>
              <geom pos="0.014 0 0" size="0.02 0.023 0.009" mass="0.021"/>
              <geom class="motor" pos="0.045 0 0" size="0.015 0.022 0.012" mass="0.058"/>
              <body name="gripper" pos="0.0611 0 0">
                <joint name="wrist_roll" axis="-1 0 0" range="-2.74385 2.74385"/>
                <geom class="motor" pos="0.02 0 0.004" size="0.014 0.015 0.026" mass="0.06"/>
                <geom pos="0.05 0 -0.018" size="0.026 0.012 0.006" mass="0.02"/>
                <geom name="fixed_pad" pos="0.088 0 -0.012" size="0.016 0.008 0.004" mass="0.007"/>
                <site name="tip" pos="0.098 0 0" group="5"/>
                <body name="jaw" pos="0.0234 0 0.0202">
                  <joint name="gripper" axis="0 -1 0" range="-0.17453 1.74533"/>
                  <geom pos="0.024 0 0" size="0.03 0.01 0.005" mass="0.008"/>
                  <geom name="moving_pad" pos="0.065 0 -0.009" size="0.015 0.008 0.004" euler="0 0.1 0" mass="0.004"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder_pan"/>
    <position joint="shoulder_lift"/>
    <position joint="elbow_flex"/>
    <position joint="wrist_flex"/>
    <position joint="wrist_roll"/>
    <position joint="gripper"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 -0.4 0.5 1.1 0 0"/>
  </keyframe>
</mujoco>
